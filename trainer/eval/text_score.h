// `baton eval --text`: the language-modeling loss on a text, processed as a single sequence.
#pragma once

#include "data/corpus/tokenized_text_file.h"
#include "trainer/eval/evaluate.h"
#include "trainer/store/trained_model.h"

namespace baton {

// Throws a UserError if the model is an encoder, or if --text would ignore one of `changes`.
void CheckModelScoresText(const ModelSetup& model_setup,
                          const std::vector<ConfigDifference>& changes);

// Returns DescribeVariant(), followed by a note if `request.text_path` has training documents.
std::string DescribeTextConditions(const TrainedModel& trained, const EvalRequest& request);

// Collective. CountFileReaders() for a path that may also be a directory or a glob pattern.
int CountTextReaders(const World& world, const std::string& path);

TextFileOptions MakeTextFileOptions(const ModelSetup& model_setup, const EvalRequest& request);

// Collective. Scores the documents of `request.text_path`. The result is valid only on rank 0.
TextScore ScoreText(const TrainedModel& trained, const EvalRequest& request);

}  // namespace baton
