// One evaluation that a sweep runs on each of its trials, and the texts that identify it.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "trainer/eval/evaluate.h"

namespace baton {

struct Evaluation {
  std::string name;  // One evaluation of a sweep may have none.
  // From NormalizeRequest(). Its outputs are relative to GetEvaluationDirectory().
  EvalRequest request;
  bool is_added = false;  // By `baton eval SWEEP`, and not by the sweep's file.
};

// Returns `text` in lower case. Throws a UserError unless it can name a column and a directory.
std::string ParseEvaluationName(std::string_view text);

// Returns `request` in a form that depends neither on the working directory nor on how its values
// were spelled, without `model` and `json`. Throws a UserError if its options conflict, or if an
// override only affects training.
EvalRequest NormalizeRequest(EvalRequest request);

// Returns true if `request` reads neither BABILong files nor a text.
bool GeneratesSamples(const EvalRequest& request);

// Gives `lengths` to the evaluations of a sweep's file that generate samples and name no lengths.
void SetDefaultLengths(const std::string& lengths, std::vector<Evaluation>& evaluations);

// Returns one line that differs between any two evaluations. Each result stores it.
std::string FormatEvalSettings(const Evaluation& evaluation);
// Returns a caption, such as "200 held-out samples a cell, blank memory".
std::string DescribeEvaluation(const EvalRequest& request);
// Returns the split and the variant, such as "held-out training data, blank memory", in the words
// of DescribeConditions(). Evaluations that differ only in tasks, lengths or the number of
// generated samples have the same text.
std::string DescribeTestConditions(const EvalRequest& request);
// Returns a name such as "test-4k-16k-blank-memory". Different requests can have the same.
std::string DeriveEvaluationName(const EvalRequest& request);

// A request as sweep.json stores it: the values of each option that is set, and the overrides.
using StoredOptions = std::map<std::string, std::vector<std::string>>;
StoredOptions ToStoredOptions(const EvalRequest& request);
EvalRequest FromStoredOptions(const StoredOptions& options);

// Returns the directory of the files that the evaluation `name` writes for one trial.
std::filesystem::path GetEvaluationDirectory(const std::filesystem::path& trial_directory,
                                             const std::string& name);

}  // namespace baton
