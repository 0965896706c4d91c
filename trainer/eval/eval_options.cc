#include "trainer/eval/eval_options.h"

#include <algorithm>
#include <ranges>

#include "data/options.h"
#include "trainer/config/value_types.h"
#include "trainer/eval/eval_length.h"

namespace baton {
namespace {

using OptionValues = std::vector<std::string>;

// Returns `option`, with accessors for `member`.
template <typename T>
EvalOption BindOption(T EvalRequest::* member, const ValueType<T>& type, EvalOption option) {
  option.set = [=](EvalRequest& request, const std::string& text) {
    request.*member = ParseValue(type, text);
  };
  option.get = [=](const EvalRequest& request) {
    return request.*member == EvalRequest().*member ? OptionValues()
                                                    : OptionValues{type.format(request.*member)};
  };
  return option;
}

// A text that is not empty, and for which `validate` does not throw.
ValueType<std::string> MakeOptionTextType(
    const std::function<void(std::string_view)>& validate = {}) {
  const auto parse = [=](std::string_view text) {
    if (text.empty()) throw UserError("it is empty");
    if (validate) validate(text);
    return std::optional<std::string>(text);
  };
  return {"a text", parse, std::identity()};
}

EvalOption BindFlag(bool EvalRequest::* member, EvalOption option) {
  option.kind = EvalOption::Kind::kFlag;
  option.implied_value = "true";
  return BindOption(member, MakeBoolType(), option);
}

EvalOption BindList(OptionValues EvalRequest::* member, EvalOption option) {
  option.kind = EvalOption::Kind::kList;
  option.set = [=](EvalRequest& request, const std::string& text) {
    (request.*member).push_back(ParseValue(MakeOptionTextType(), text));
  };
  option.get = [=](const EvalRequest& request) { return request.*member; };
  return option;
}

std::vector<EvalOption> MakeEvalOptions() {
  using enum EvalOption::Kind;
  const ValueType<bool> split_type{
      "held_out or test",
      [](std::string_view text) {
        return MakeChoiceType({"held_out", "test"}).parse(text).transform([](const auto& split) {
          return split == "held_out";
        });
      },
      [](bool is_held_out) { return is_held_out ? "held_out" : "test"; }};
  return {
      BindOption(
          &EvalRequest::tasks, MakeOptionTextType(ParseTasks),
          {.key = "tasks", .flag = "--tasks", .help = "Names and ranges [those trained on]"}),
      BindOption(&EvalRequest::lengths,
                 MakeOptionTextType([](std::string_view text) { ParseEvalLengths(text); }),
                 {.key = "lengths",
                  .flag = "--lengths",
                  .help = "Contexts' lengths in tokens (in pairs for remember and rewrite), or "
                          "whole samples' in segments: 16seg; 1M:20 has 20 samples [0k,1k,4k]"}),
      BindOption(&EvalRequest::sample_count, MakeIntegerType(1, 1'000'000'000),
                 {.key = "samples",
                  .flag = "--samples",
                  .help = "Questions in a cell [100, or all of a file]"}),
      BindList(&EvalRequest::files,
               {.key = "files",
                .flag = "--file",
                .help = "BABILong JSON, JSON Lines or Parquet, or a directory of them; repeatable",
                .excluded_keys = {"lengths"}}),
      BindOption(
          &EvalRequest::text_path, MakeOptionTextType(),
          {.key = "text",
           .flag = "--text",
           .help = "A data file, directory or glob, read as one sequence, for its perplexity",
           .excluded_keys = {"tasks", "lengths", "samples", "files"}}),
      BindOption(&EvalRequest::max_token_count, MakeIntegerType(2, int64_t{1} << 50),
                 {.key = "tokens",
                  .flag = "--tokens",
                  .help = "Read only the text's first so many",
                  .required_keys = {"text"}}),
      BindOption(&EvalRequest::held_out, split_type,
                 {.key = "split",
                  .flag = "--held-out",
                  .kind = kFlag,
                  .help = "Ask held-out training stories, in place of the test split",
                  .implied_value = "held_out",
                  .excluded_keys = {"files", "text"}}),
      BindFlag(&EvalRequest::blank_memory, {.key = "blank_memory",
                                            .flag = "--blank-memory",
                                            .help = "Start every segment with the initial memory"}),
      BindFlag(&EvalRequest::by_position,
               {.key = "by_position",
                .flag = "--by-position",
                .help = "Show a text's loss by the position in its segment"}),
      BindFlag(&EvalRequest::by_segment,
               {.key = "by_segment",
                .flag = "--by-segment",
                .help = "Show a text's loss by segment, with the memory and with a blank one",
                .excluded_keys = {"blank_memory", "by_position"},
                .required_keys = {"text"}}),
      BindOption(&EvalRequest::predictions_directory, MakeOptionTextType(),
                 {.key = "predictions",
                  .flag = "--predictions",
                  .kind = kOutput,
                  .help = "A directory for the answers, as the leaderboard's CSV",
                  .implied_value = "predictions",
                  .excluded_keys = {"text"}}),
      BindOption(&EvalRequest::per_sample_path, MakeOptionTextType(),
                 {.key = "per_sample",
                  .flag = "--per-sample",
                  .kind = kOutput,
                  .help = "A file for each sample's fields, output and scores, as JSON Lines",
                  .implied_value = "samples.jsonl",
                  .excluded_keys = {"text"}}),
      BindList(&EvalRequest::group_fields,
               {.key = "group_by",
                .flag = "--group-by",
                .help = "Add the scores by each value of a record's field, or by depth; repeatable",
                .excluded_keys = {"text"}})};
}

}  // namespace

const std::vector<EvalOption>& ListEvalOptions() {
  static const std::vector<EvalOption> options = MakeEvalOptions();
  return options;
}

const EvalOption& FindEvalOption(const std::string& key) {
  const std::vector<EvalOption>& options = ListEvalOptions();
  const auto option = std::ranges::find(options, key, &EvalOption::key);
  if (option != options.end()) return *option;
  throw UserError("unknown key; here are {}, name, and config keys such as data.span",
                  JoinStrings(options | std::views::transform(&EvalOption::key), ", "));
}

void CheckEvalOptionsAgree(const EvalRequest& request) {
  const auto is_set = [&](const std::string& key) {
    return !FindEvalOption(key).get(request).empty();
  };
  for (const EvalOption& option : ListEvalOptions()) {
    if (!is_set(option.key)) continue;
    for (const std::string& key : option.excluded_keys) {
      if (is_set(key)) throw UserError("`{}` excludes `{}`", option.key, key);
    }
    for (const std::string& key : option.required_keys) {
      if (!is_set(key)) throw UserError("`{}` requires `{}`", option.key, key);
    }
  }
}

}  // namespace baton
