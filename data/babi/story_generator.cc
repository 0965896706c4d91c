#include "data/babi/story_generator.h"

#include <algorithm>
#include <array>
#include <format>
#include <utility>

#include "base/error.h"
#include "base/logging.h"
#include "base/random.h"
#include "base/strings.h"
#include "data/babi/solver.h"

namespace baton {
namespace {

using Names = std::array<std::string_view, 4>;
using Locations = std::array<std::string_view, 6>;
constexpr Names kNames = {"Mary", "John", "Daniel", "Sandra"};
constexpr Locations kRooms = {"bathroom", "bedroom", "garden", "hallway", "kitchen", "office"};
constexpr std::array<std::string_view, 3> kObjects = {"apple", "football", "milk"};
constexpr int kPersonCount = 4;
constexpr int kLocationCount = 6;
constexpr int kNone = -1;
constexpr int kMaxQuestionAttempts = 20;  // After every second statement.
constexpr int kMoveWeight = 100;

// The sampling weight of each action, relative to kMoveWeight. An action that is impossible in the
// current state is skipped. The weights are fitted to the real tasks' lengths and answers.
struct TaskConfig {
  int take_weight = 0;         // "Mary took the milk."
  int drop_weight = 0;         // "Mary dropped the milk."
  int give_weight = 0;         // "Mary gave the milk to John."
  int state_weight = 0;        // "Mary is in the garden."
  int negation_weight = 0;     // "Mary is not in the garden."
  int disjunction_weight = 0;  // "Mary is either in the garden or the office."
  Names names = kNames;
  Locations locations = kRooms;
};
// For qa1 to qa10.
constexpr std::array<TaskConfig, 10> kTaskConfigs = {{
    {},
    {.take_weight = 300, .drop_weight = 300},
    {.take_weight = 300, .drop_weight = 300},
    {},
    {.take_weight = 400,
     .drop_weight = 300,
     .give_weight = 2400,
     .names = {"Mary", "Bill", "Fred", "Jeff"}},
    {.take_weight = 300, .drop_weight = 300},
    {.take_weight = 300, .drop_weight = 300, .give_weight = 2400},
    {.take_weight = 300, .drop_weight = 300},
    {.state_weight = 50, .negation_weight = 50},
    {.state_weight = 50,
     .disjunction_weight = 50,
     .names = {"Mary", "Bill", "Fred", "Julie"},
     .locations = {"bedroom", "cinema", "kitchen", "office", "park", "school"}},
}};

// Simulates people and objects in rooms, and generates one story from their actions.
class StoryGenerator {
 public:
  StoryGenerator(int task_id, Rng& rng)
      : task_id_(task_id), config_(kTaskConfigs[task_id - 1]), rng_(rng) {
    for (Person& person : people_) person.location = DrawIndex(kLocationCount);
    for (Object& object : objects_) object.location = DrawIndex(kLocationCount);
  }

  Story Generate() && {
    if (task_id_ == 4) GenerateSpatialStory();
    while (task_id_ != 4 && story_.queries.size() < 5) {
      for (const size_t end = story_.statements.size() + 2; story_.statements.size() < end;)
        SimulateAction();
      for (int remaining_attempts = kMaxQuestionAttempts;
           remaining_attempts > 0 && !TryAddQuestion(DrawQuestion());)
        --remaining_attempts;
    }
    return std::move(story_);
  }

 private:
  struct Person {
    int location = 0;
    int negated_location = kNone;  // The location that the person's last statement ruled out.
  };
  struct Object {
    int location = 0;  // Valid while `holder` is kNone.
    int holder = kNone;
    int move_count = 0;  // Since it was last picked up.
  };
  // The entities that a statement mentions.
  struct Topic {
    int person_index = 0, object_index = kNone, receiver_index = kNone;
  };

  int DrawIndex(int64_t count) { return static_cast<int>(rng_.NextIndex(count)); }
  // Draws uniformly from [0, count) without `value`.
  int DrawOtherIndex(int value, int count) { return (value + 1 + DrawIndex(count - 1)) % count; }
  std::string_view DrawWord(std::initializer_list<std::string_view> words) {
    return words.begin()[DrawIndex(std::ssize(words))];
  }

  template <typename... Args>
  void AddStatement(std::format_string<Args...> format, Args&&... args) {
    story_.statements.push_back(std::format(format, std::forward<Args>(args)...));
    const bool is_parsed = solver_.AddStatement(story_.statements.back());
    CHECK(is_parsed) << "BabiSolver cannot parse '" << story_.statements.back() << "'";
  }

  // Adds `question` and returns true if the solver can answer it.
  bool TryAddQuestion(const std::string& question) {
    const std::optional<std::string> answer = solver_.AnswerQuestion(question);
    if (answer) story_.queries.push_back({std::ssize(story_.statements), question, *answer});
    return answer.has_value();
  }

  // Draws an action and adds its statement, unless the action is impossible.
  void SimulateAction() {
    const int person_index = DrawIndex(kPersonCount);
    const int object_index = DrawIndex(kObjects.size());
    const TaskConfig& config = config_;
    int draw =
        DrawIndex(kMoveWeight + config.take_weight + config.drop_weight + config.give_weight +
                  config.state_weight + config.negation_weight + config.disjunction_weight);
    const auto is_selected = [&](int weight) { return (draw -= weight) < 0; };
    if (is_selected(config.take_weight)) return TryTake(person_index, object_index);
    if (is_selected(config.drop_weight)) return TryDrop(person_index, object_index);
    if (is_selected(config.give_weight)) return TryGive(person_index, object_index);

    // All other actions move the person, and differ only in their wording.
    topics_.push_back({person_index});
    Person& person = people_[person_index];
    const int previous_location =
        std::exchange(person.location, DrawOtherIndex(person.location, kLocationCount));
    person.negated_location = kNone;
    for (Object& object : objects_) object.move_count += object.holder == person_index ? 1 : 0;
    const std::string_view name = config.names[person_index],
                           location = config.locations[person.location];
    if (is_selected(config.state_weight)) return AddStatement("{} is in the {}.", name, location);
    if (is_selected(config.negation_weight)) {
      person.negated_location = previous_location;
      return AddStatement("{} is {} in the {}.", name, DrawWord({"not", "no longer"}),
                          config.locations[previous_location]);
    }
    if (is_selected(config.disjunction_weight)) {
      std::array options = {location,
                            config.locations[DrawOtherIndex(person.location, kLocationCount)]};
      std::swap(options[0], options[DrawIndex(2)]);
      return AddStatement("{} is either in the {} or the {}.", name, options[0], options[1]);
    }
    AddStatement("{} {} to the {}.", name,
                 DrawWord({"went", "went back", "moved", "journeyed", "travelled"}), location);
  }

  void TryTake(int person_index, int object_index) {
    Object& object = objects_[object_index];
    if (object.holder != kNone || object.location != people_[person_index].location) return;
    object = {.holder = person_index};
    topics_.push_back({person_index, object_index});
    const bool appends_there = task_id_ != 3 || DrawIndex(5) == 0;
    AddStatement("{} {} the {}{}.", config_.names[person_index],
                 DrawWord({"got", "took", "grabbed", "picked up"}), kObjects[object_index],
                 appends_there ? " there" : "");
  }

  void TryDrop(int person_index, int object_index) {
    Object& object = objects_[object_index];
    if (object.holder != person_index) return;
    object.holder = kNone;
    object.location = people_[person_index].location;
    topics_.push_back({person_index, object_index});
    const bool appends_there = DrawIndex(5) == 0;
    AddStatement("{} {} the {}{}.", config_.names[person_index],
                 DrawWord({"left", "dropped", "discarded", "put down"}), kObjects[object_index],
                 appends_there ? " there" : "");
  }

  void TryGive(int person_index, int object_index) {
    const int receiver_index = DrawOtherIndex(person_index, kPersonCount);
    if (objects_[object_index].holder != person_index ||
        people_[receiver_index].location != people_[person_index].location)
      return;
    objects_[object_index].holder = receiver_index;
    AddStatement("{} {} the {} to {}.", config_.names[person_index],
                 DrawWord({"gave", "handed", "passed"}), kObjects[object_index],
                 config_.names[receiver_index]);
    last_transfer_ = topics_.emplace_back(Topic{person_index, object_index, receiver_index});
  }

  // As in bAbI, draws a question about one of the last five statements. If that statement allows
  // none, the result is empty or a question that the solver cannot answer.
  std::string DrawQuestion() {
    const auto [person_index, object_index, receiver_index] =
        topics_.rbegin()[DrawIndex(std::min<size_t>(5, topics_.size()))];
    const std::string_view name = config_.names[person_index];
    if (task_id_ == 1) return std::format("Where is {}? ", name);
    if (task_id_ == 6 || task_id_ >= 9) {
      const Person& person = people_[person_index];
      const int location = person.negated_location != kNone ? person.negated_location
                           : DrawIndex(2) == 0 ? person.location
                                               : DrawOtherIndex(person.location, kLocationCount);
      return std::format("Is {} in the {}? ", name, config_.locations[location]);
    }
    if (object_index == kNone) return "";
    if (task_id_ == 7) return std::format("How many objects is {} carrying? ", name);
    if (task_id_ == 8) return std::format("What is {} carrying? ", name);
    if (task_id_ == 5) return receiver_index == kNone ? "" : DrawTransferQuestion();
    const Object& object = objects_[object_index];
    if (task_id_ == 2) {
      // bAbI asks only about objects that have been dropped or carried to another room.
      if (object.holder != kNone && object.move_count == 0) return "";
      return std::format("Where is the {}? ", kObjects[object_index]);
    }
    if (object.move_count < 2) return "";
    const int location = object.holder == kNone ? object.location : people_[object.holder].location;
    return std::format("Where was the {} before the {}? ", kObjects[object_index],
                       kRooms[location]);
  }

  std::string DrawTransferQuestion() {
    const std::string_view question_format = DrawWord(
        {"What did {0} give to {2}? ", "What did {0} give to {2}? ", "Who gave the {1} to {2}? ",
         "Who did {0} give the {1} to? ", "Who gave the {1}? ", "Who received the {1}? "});
    return std::vformat(question_format,
                        std::make_format_args(config_.names[last_transfer_.person_index],
                                              kObjects[last_transfer_.object_index],
                                              config_.names[last_transfer_.receiver_index]));
  }

  // qa4: three rooms in a row, and a question about the middle one, which is rooms[2].
  void GenerateSpatialStory() {
    constexpr Names kDirections = {"north", "east", "south", "west"};
    Locations rooms = kRooms;
    for (int i = 0; i < 3; ++i) std::swap(rooms[i], rooms[i + DrawIndex(kLocationCount - i)]);
    const int direction = DrawIndex(4);
    const auto get_direction = [&](int side) { return kDirections[(direction + 2 * side) % 4]; };
    for (const int side : {0, 1}) {
      const bool is_reversed = DrawIndex(2) == 0;
      AddStatement("The {} is {} of the {}.", rooms[is_reversed ? 2 : side],
                   get_direction(is_reversed ? 1 - side : side), rooms[is_reversed ? side : 2]);
    }
    const std::string_view question_direction = get_direction(DrawIndex(2));
    TryAddQuestion(DrawIndex(2) == 0
                       ? std::format("What is {} of the {}?", question_direction, rooms[2])
                       : std::format("What is the {} {} of?", rooms[2], question_direction));
  }

  int task_id_;
  const TaskConfig& config_;
  Rng& rng_;
  std::array<Person, kPersonCount> people_;
  std::array<Object, kObjects.size()> objects_;
  std::vector<Topic> topics_;
  Topic last_transfer_;
  BabiSolver solver_;
  Story story_;
};

}  // namespace

std::vector<Story> GenerateStories(int task_id, Split split) {
  if (task_id > std::ssize(kTaskConfigs)) {
    throw UserError(
        "built-in stories cover qa1 to qa10; for qa{}, set data.stories to a bAbI directory",
        task_id);
  }
  Rng rng(DeriveSeed(HashText("stories"), task_id, split));
  std::vector<Story> stories;
  for (size_t question_count = 0; question_count < (split == Split::kTrain ? 10000 : 1000);) {
    Story story = StoryGenerator(task_id, rng).Generate();
    // Short stories recur by chance, so a story's hash decides its split.
    if ((story.ComputeHash() % 8 == 0) != (split == Split::kTest)) continue;
    question_count += story.queries.size();
    stories.push_back(std::move(story));
  }
  return stories;
}

}  // namespace baton
