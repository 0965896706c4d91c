#include "data/scoring/question.h"

#include <algorithm>
#include <array>
#include <format>
#include <set>

#include "base/strings.h"
#include "data/options.h"
#include "data/scoring/text_metrics.h"

namespace baton {
namespace {

constexpr std::string_view kRooms = "bathroom bedroom garden hallway kitchen office";
constexpr std::string_view kYesNo = "no yes";

// The space-separated answer labels of qa1 to qa20, in bAbI's spelling.
constexpr std::array<std::string_view, 20> kTaskLabels = {
    kRooms,
    kRooms,
    kRooms,
    kRooms,
    "apple Bill football Fred Jeff Mary milk",
    kYesNo,
    "none one three two",
    "apple football milk nothing",
    kYesNo,
    "maybe no yes",
    kRooms,
    kRooms,
    kRooms,
    "bedroom cinema kitchen office park school",
    "cat mouse sheep wolf",
    "gray green white yellow",
    kYesNo,
    kYesNo,
    "e,e e,n e,s n,e n,n n,w s,e s,s s,w w,n w,s w,w",
    "bedroom bored garden hungry kitchen thirsty tired",
};

// Returns an empty string for a task without a fixed label set.
std::string_view GetTaskLabels(std::string_view task) {
  if (IsBabiTask(task)) return kTaskLabels[ParseTaskId(task) - 1];
  return task == "memorize" || task == "detect" || task == "reasoning" ? kRooms : "";
}

// Splits a list answer such as "milk,apple" into labels. qa19's paths, such as "n,w", are single
// labels.
std::vector<std::string_view> SplitTarget(std::string_view target) {
  return target.size() > 3 ? SplitString(target, ',') : std::vector<std::string_view>{target};
}

// The BABILong leaderboard's rule, case-insensitive: the labels that occur in the first sentence of
// `output` but not in the question must be exactly those of the target.
bool IsBabilongMatch(const Question& question, std::string_view output) {
  const std::string target = ToLower(question.target);
  const std::string question_text = ToLower(question.text);
  std::string prediction = ToLower(output);
  for (const char* terminator : {".", "<context>", "<example>"})
    prediction.resize(std::min(prediction.find(terminator), prediction.size()));
  const std::vector<std::string_view> parts = SplitTarget(target);
  const std::string label_list = ToLower(GetTaskLabels(question.task));
  const std::vector<std::string_view> labels =
      label_list.empty() ? parts : SplitString(label_list, ' ');
  std::set<std::string_view> mentioned_labels;
  for (const std::string_view label : labels) {
    if (prediction.contains(label) && !question_text.contains(label))
      mentioned_labels.insert(label);
  }
  return mentioned_labels == std::set(parts.begin(), parts.end());
}

bool HasUnknownTarget(const Question& question) {
  const std::string label_list = ToLower(GetTaskLabels(question.task));
  const std::string target = ToLower(question.target);
  const std::vector<std::string_view> labels = SplitString(label_list, ' ');
  return !label_list.empty() &&
         std::ranges::any_of(SplitTarget(target), [&](std::string_view part) {
           return !std::ranges::contains(labels, part);
         });
}

// A needle question that was read from a file has its items only in the target.
std::vector<std::string> ListExpectedItems(const Question& question) {
  if (!question.expected_items.empty() || !IsNeedleTask(question.task))
    return question.expected_items;
  auto items = std::ranges::to<std::vector<std::string>>(SplitString(question.target, ' '));
  std::erase(items, "");
  return items;
}

}  // namespace

Sample MakeLabeledSample(const Question& question) {
  Sample sample = question.prompt;
  if (!question.labels.empty()) sample.AppendLabels(question.labels);
  return sample;
}

int64_t CountLabelBytes(const Sample& sample, const Tokenizer& tokenizer,
                        const SpecialTokens& special_tokens, bool starts_document) {
  constexpr int64_t kBlockTokens = 1 << 16;
  const int32_t separator_id = special_tokens.bos.value_or(special_tokens.eos);
  int64_t bytes = 0;
  for (const auto [first_label, end] : sample.label_ranges()) {
    int32_t previous_id = 0;
    sample.Read(first_label - 1, {&previous_id, 1});
    bool is_document_start = previous_id == separator_id && (first_label > 1 || starts_document);
    for (int64_t begin = first_label; begin < end; begin += kBlockTokens) {
      std::vector<int32_t> ids(std::min(kBlockTokens, end - begin));
      sample.Read(begin, ids);
      for (const int32_t id : ids) {
        if (id != special_tokens.eos && !tokenizer.IsSpecial(id)) {
          bytes += is_document_start ? std::ssize(tokenizer.Decode({&id, 1}))
                                     : std::ssize(tokenizer.GetTokenBytes(id));
        }
        is_document_start = id == separator_id;
      }
    }
  }
  return bytes;
}

AnswerScore ScoreAnswer(const Question& question, std::string_view output) {
  const std::string_view target = question.target;
  const size_t ignored_prefix_length =
      question.task == "quadratic" ? std::max<int64_t>(std::ssize(target) - kEquationFieldWidth, 0)
                                   : 0;
  AnswerScore score{.is_exact_match = output.size() == target.size() &&
                                      output.ends_with(target.substr(ignored_prefix_length)),
                    .is_babilong_match = IsBabilongMatch(question, output),
                    .has_unknown_target = HasUnknownTarget(question)};
  for (int64_t i = 0; i < std::min(question.fixed_decode_tokens, std::ssize(output)); ++i)
    score.correct_symbol_count += output[i] == target[i] ? 1 : 0;
  if (question.is_free_form) {
    score.token_f1 = ComputeTokenF1(target, output);
    score.rouge_l = ComputeRougeL(target, output);
  }
  const std::vector<std::string> expected_items = ListExpectedItems(question);
  if (expected_items.empty()) return score;
  score.recall = ComputeRecall(expected_items, output);
  // A pretrained model continues after its answer, and may put punctuation before it.
  if (IsNeedleTask(question.task) && StartsWithItems(expected_items, output))
    score.is_exact_match = true;
  return score;
}

std::string CanonicalizeTarget(std::string_view task, std::string_view target) {
  const std::vector<std::string_view> labels = SplitString(GetTaskLabels(task), ' ');
  std::string canonical;
  for (const std::string_view part :
       SplitTarget(target.substr(0, target.find_last_not_of('.') + 1))) {
    const auto label = std::ranges::find(labels, ToLower(Trim(part)), ToLower);
    if (label == labels.end() || label->empty()) return std::string(target);
    canonical.append(canonical.empty() ? "" : ",").append(*label);
  }
  return canonical;
}

std::string DescribeBabilongOverlap(std::string_view task) {
  const int count = task == "qa4" ? 741 : task == "qa17" ? 152 : task == "qa20" ? 203 : 0;
  if (count == 0) return "";
  return std::format("{}: {} of bAbI's 1,000 test items also occur in its training file", task,
                     count);
}

}  // namespace baton
