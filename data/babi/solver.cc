#include "data/babi/solver.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/strings.h"

namespace baton {
namespace {

// Matches a sentence against patterns in which each '*' captures one word.
class SentenceMatcher {
 public:
  explicit SentenceMatcher(std::string_view sentence) : sentence_(Trim(sentence)) {}

  bool operator()(std::string_view pattern) {
    std::string_view rest = sentence_;
    size_t count = 0;
    for (const char c : pattern) {
      const size_t length = c == '*' ? std::ranges::find_if_not(rest, IsLetter) - rest.begin()
                                     : static_cast<size_t>(rest.starts_with(c));
      if (length == 0) return false;
      if (c == '*') words_[count++] = rest.substr(0, length);
      rest.remove_prefix(length);
    }
    return rest.empty();
  }
  // Returns capture `index` of the last match.
  std::string operator[](size_t index) const { return std::string(words_[index]); }

 private:
  std::string_view sentence_;
  std::array<std::string_view, 4> words_;
};

enum class QuestionType {
  kPerson,
  kObject,
  kBefore,
  kSubject,
  kReference,
  kTransferredObject,
  kGiver,
  kReceiver,
  kAnyGiver,
  kAnyReceiver,
  kIsIn,
  kCount,
  kList
};
struct QuestionForm {
  QuestionType type;
  int first_task_id;
  std::string_view pattern;
};
constexpr QuestionForm kQuestionForms[] = {
    {QuestionType::kPerson, 1, "Where is *?"},
    {QuestionType::kObject, 2, "Where is the *?"},
    {QuestionType::kBefore, 3, "Where was the * before the *?"},
    {QuestionType::kSubject, 4, "What is * of the *?"},
    {QuestionType::kReference, 4, "What is the * * of?"},
    {QuestionType::kTransferredObject, 5, "What did * give to *?"},
    {QuestionType::kGiver, 5, "Who gave the * to *?"},
    {QuestionType::kReceiver, 5, "Who did * give the * to?"},
    {QuestionType::kAnyGiver, 5, "Who gave the *?"},
    {QuestionType::kAnyReceiver, 5, "Who received the *?"},
    {QuestionType::kIsIn, 6, "Is * in the *?"},
    {QuestionType::kCount, 7, "How many objects is * carrying?"},
    {QuestionType::kList, 8, "What is * carrying?"},
};

const QuestionForm* FindQuestionForm(SentenceMatcher& match) {
  const auto* it = std::ranges::find_if(kQuestionForms, std::ref(match), &QuestionForm::pattern);
  return it == std::end(kQuestionForms) ? nullptr : it;
}

std::string GetOppositeDirection(std::string_view direction) {
  if (direction == "north" || direction == "south") return direction == "north" ? "south" : "north";
  return direction == "east" ? "west" : "east";
}

// Returns element `result_index` of the latest triple that equals `known` in its non-empty
// elements.
std::optional<std::string> FindLatestMatch(const std::vector<std::vector<std::string>>& triples,
                                           const std::array<std::string, 3>& known,
                                           int result_index) {
  const auto matches = [](const auto& expected, const auto& actual) {
    return expected.empty() || expected == actual;
  };
  for (const auto& triple : std::views::reverse(triples)) {
    if (std::ranges::equal(known, triple, matches)) return triple[result_index];
  }
  return std::nullopt;
}

}  // namespace

bool BabiSolver::AddStatement(std::string_view statement) {
  SentenceMatcher match(statement);
  const auto matches_any_verb = [&](std::initializer_list<std::string_view> verbs) {
    return std::ranges::any_of(verbs, [&](std::string_view verb) {
      const std::string start = "* " + std::string(verb) + " the *";
      return match(start + '.') || match(start + " there.");
    });
  };
  if (match("* went to the *.") || match("* went back to the *.") || match("* moved to the *.") ||
      match("* journeyed to the *.") || match("* travelled to the *.") || match("* is in the *.")) {
    people_[match[0]] = {{match[1]}};
    for (auto& [name, object] : objects_) {
      if (object.holder == match[0]) UpdateObjectLocation(object);
    }
  } else if (match("* is not in the *.") || match("* is no longer in the *.")) {
    people_[match[0]] = {{match[1]}, true};
  } else if (match("* is either in the * or the *.")) {
    people_[match[0]] = {{match[1], match[2]}};
  } else if (match("The * is * of the *.")) {
    spatial_relations_.push_back({match[0], match[1], match[2]});
    spatial_relations_.push_back({match[2], GetOppositeDirection(match[1]), match[0]});
  } else if (match("* gave the * to *.") || match("* handed the * to *.") ||
             match("* passed the * to *.")) {
    transfers_.push_back({match[0], match[1], match[2]});
    SetHolder(match[2], match[1]);
  } else if (matches_any_verb({"got", "took", "grabbed", "picked up"})) {
    SetHolder(match[0], match[1]);
  } else if (matches_any_verb({"left", "dropped", "discarded", "put down"})) {
    SetHolder("", match[1]);
  } else {
    return false;
  }
  return true;
}

void BabiSolver::SetHolder(const std::string& person, const std::string& name) {
  objects_[name].holder = person;
  UpdateObjectLocation(objects_[name]);
  const std::pair holding(person, name);
  if (!std::ranges::contains(holding_history_, holding)) holding_history_.push_back(holding);
}

void BabiSolver::UpdateObjectLocation(Object& object) {
  const Answer location = FindPersonLocation(object.holder);
  if (location &&
      (object.location_history.empty() || object.location_history.back() != *location)) {
    object.location_history.push_back(*location);
  }
}

const BabiSolver::Object* BabiSolver::FindObject(std::string_view name) const {
  const auto object = objects_.find(name);
  return object == objects_.end() || object->second.location_history.empty() ? nullptr
                                                                             : &object->second;
}

BabiSolver::Answer BabiSolver::FindPersonLocation(const std::string& person) const {
  const auto it = people_.find(person);
  if (it == people_.end() || it->second.is_negated || it->second.locations.size() > 1) return {};
  return it->second.locations.front();
}

BabiSolver::Answer BabiSolver::FindPreviousLocation(std::string_view name,
                                                    std::string_view location) const {
  const Object* object = FindObject(name);
  for (size_t i = object != nullptr ? object->location_history.size() - 1 : 0; i > 0; --i) {
    if (object->location_history[i] == location) return object->location_history[i - 1];
  }
  return {};
}

BabiSolver::Answer BabiSolver::AnswerIsInLocation(const std::string& person,
                                                  const std::string& location) const {
  const auto it = people_.find(person);
  if (it == people_.end()) return {};
  const auto& [locations, is_negated] = it->second;
  const auto match_count = std::ranges::count(locations, location);
  if (is_negated) return match_count > 0 ? Answer("no") : Answer();
  return match_count == 0 ? "no" : locations.size() == 1 ? "yes" : "maybe";
}

std::vector<std::string> BabiSolver::ListCarriedObjects(std::string_view person) const {
  std::vector<std::string> names;
  for (const auto& [holder, name] : holding_history_) {
    if (holder == person && objects_.at(name).holder == person) names.push_back(name);
  }
  return names;
}

BabiSolver::Answer BabiSolver::AnswerQuestion(std::string_view question) const {
  constexpr std::array<const char*, 4> kNumberWords = {"none", "one", "two", "three"};
  SentenceMatcher match(question);
  const QuestionForm* form = FindQuestionForm(match);
  if (form == nullptr) return {};
  switch (form->type) {
    case QuestionType::kPerson:
      return FindPersonLocation(match[0]);
    case QuestionType::kObject:
      return FindObject(match[0]) != nullptr ? FindObject(match[0])->location_history.back()
                                             : Answer();
    case QuestionType::kBefore:
      return FindPreviousLocation(match[0], match[1]);
    case QuestionType::kSubject:
      return FindLatestMatch(spatial_relations_, {"", match[0], match[1]}, 0);
    case QuestionType::kReference:
      return FindLatestMatch(spatial_relations_, {match[0], match[1], ""}, 2);
    case QuestionType::kTransferredObject:
      return FindLatestMatch(transfers_, {match[0], "", match[1]}, 1);
    case QuestionType::kGiver:
      return FindLatestMatch(transfers_, {"", match[0], match[1]}, 0);
    case QuestionType::kReceiver:
      return FindLatestMatch(transfers_, {match[0], match[1], ""}, 2);
    case QuestionType::kAnyGiver:
      return FindLatestMatch(transfers_, {"", match[0], ""}, 0);
    case QuestionType::kAnyReceiver:
      return FindLatestMatch(transfers_, {"", match[0], ""}, 2);
    case QuestionType::kIsIn:
      return AnswerIsInLocation(match[0], match[1]);
    case QuestionType::kCount:
      return ListCarriedObjects(match[0]).size() < kNumberWords.size()
                 ? kNumberWords[ListCarriedObjects(match[0]).size()]
                 : Answer();
    case QuestionType::kList:
      if (ListCarriedObjects(match[0]).empty()) return "nothing";
      return JoinStrings(ListCarriedObjects(match[0]), ",");
  }
  return {};
}

int BabiSolver::FindFirstTaskId(std::string_view question) {
  SentenceMatcher match(question);
  const QuestionForm* form = FindQuestionForm(match);
  return form != nullptr ? form->first_task_id : 0;
}

}  // namespace baton
