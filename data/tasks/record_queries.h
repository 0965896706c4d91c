// What a new model needs from data.records before it has a tokenizer. See TaskFamily.
#pragma once

#include <set>
#include <string>

#include "data/tasks/task.h"

namespace baton {

void AddRecordsTokenizerText(const std::string& name, const DataOptions& options,
                             const DataCache& cache, BpeTrainer& trainer);
std::set<std::string> CollectRecordsClasses(const std::string& name, const DataOptions& options,
                                            const DataCache& cache);

}  // namespace baton
