// A rule-based solver for bAbI's qa1 to qa10 that tracks the state of a story from its text.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton {

class BabiSolver {
 public:
  // Updates the state. Returns false and changes nothing if `statement` matches no known pattern.
  bool AddStatement(std::string_view statement);
  // Returns std::nullopt if `question` matches no known pattern or the state does not determine
  // the answer.
  std::optional<std::string> AnswerQuestion(std::string_view question) const;

  // Returns the id of the first task that has questions of this form, or 0 if there is none.
  static int FindFirstTaskId(std::string_view question);

 private:
  using Answer = std::optional<std::string>;
  struct PersonLocation {
    std::vector<std::string> locations;  // The person is in one of these,
    bool is_negated = false;             // or, if this is set, in none of them.
  };
  struct Object {
    std::string holder;                         // Empty if nobody holds the object.
    std::vector<std::string> location_history;  // Oldest first.
  };
  // (giver, object, receiver), or (location, direction, reference location).
  using Triple = std::vector<std::string>;

  void SetHolder(const std::string& person, const std::string& name);
  void UpdateObjectLocation(Object& object);
  const Object* FindObject(std::string_view name) const;
  Answer FindPersonLocation(const std::string& person) const;
  Answer FindPreviousLocation(std::string_view name, std::string_view location) const;
  Answer AnswerIsInLocation(const std::string& person, const std::string& location) const;
  std::vector<std::string> ListCarriedObjects(std::string_view person) const;

  std::map<std::string, PersonLocation> people_;
  std::map<std::string, Object, std::less<>> objects_;
  // (person, object) pairs in order of first occurrence, which is the order of qa8's answers.
  std::vector<std::pair<std::string, std::string>> holding_history_;
  std::vector<Triple> transfers_;
  std::vector<Triple> spatial_relations_;
};

}  // namespace baton
