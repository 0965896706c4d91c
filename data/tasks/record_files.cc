#include "data/tasks/record_files.h"

#include <format>

#include "base/error.h"
#include "base/strings.h"
#include "data/corpus/split_files.h"
#include "data/tasks/record_shards.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr double kTestFraction = 0.1;

// Returns the files that data version 1 trains on, if there are any: the top-level ones whose names
// start with "train".
Paths SelectVersion1TrainingFiles(DataFiles data_files) {
  std::erase_if(data_files.files, [&](const fs::path& file) {
    return file.parent_path() != data_files.root ||
           !ToLower(file.filename().string()).starts_with("train");
  });
  return data_files.files;
}

// Benchmarks such as GLUE publish their test split with -1 for every label.
bool HasHiddenLabels(const RecordSet& records) {
  const auto classify_labels = [&] {
    bool has_label = false;
    records.ForEachItem([&](const RecordItem& item) {
      has_label = has_label || !item.metadata.hashes.HasCompletion("-1");
    });
    return has_label ? "visible" : "hidden";
  };
  return records.cache().Memoize(records.key() + " labels", classify_labels) == "hidden";
}

RecordSet OpenSplit(const fs::path& path, Split split, const RecordEncoder& encoder,
                    const DataCache& cache, std::vector<std::string>& notes) {
  ThrowIfPipeOrDevice(path);
  const DataFiles data_files =
      ExpandDataPath(path, {kDataExtensions.begin() + 1, kDataExtensions.end()});
  const fs::path& root = data_files.root;
  notes.append_range(data_files.FormatNotes());
  const auto open_files = [&](const Paths& files, bool merges_formats = true) {
    return OpenRecordFiles({root, files}, merges_formats, encoder, cache, notes);
  };
  Paths files = data_files.files;
  if (!data_files.is_single_file()) {
    SplitFiles split_files(root, files);
    if (encoder.options().version == 1 && split == Split::kTrain) {
      files = SelectVersion1TrainingFiles(data_files);
      if (!files.empty()) return open_files(files, /*merges_formats=*/false);
      files = split_files.unused;
    }
    if (split_files.is_named()) {
      RecordSet records = open_files(split_files.GetFiles(split));
      if (split == Split::kTest && HasHiddenLabels(records)) {
        const std::string problem =
            std::format("every label in {} is -1, which marks a hidden label",
                        FormatPaths(split_files.GetFiles(split), root));
        if (split_files.test.empty() || split_files.validation.empty())
          throw UserError("{}; add a labelled test file, or evaluate with --held-out", problem);
        notes.push_back(problem);
        split_files.test.clear();
        records = open_files(split_files.validation);
      }
      notes.push_back(split_files.Describe());
      return records;
    }
  }
  RecordSet records = open_files(files);
  const RecordSet test_records = records.ExtractHoldOut(kTestFraction);
  notes.emplace_back("a tenth of its prompts are kept for testing");
  return split == Split::kTest ? test_records : records;
}

}  // namespace

const PathMix& GetRecordsPaths(const DataOptions& options) {
  if (options.records_paths.empty()) throw UserError("the task records needs data.records");
  return options.records_paths;
}

RecordSet OpenRecordSplit(const std::string& path, Split split, const RecordEncoder& encoder,
                          const DataCache& cache, std::vector<std::string>& notes) try {
  std::vector<std::string> details;
  RecordSet records = OpenSplit(path, split, encoder, cache, details);
  notes.push_back(std::format("data.records: {} {} records from {}", records.CountItems(),
                              GetSplitName(split), path));
  for (const std::string& detail : details) notes.push_back("data.records: " + detail);
  return records;
} catch (const UserError& error) {
  throw UserError("data.records: {}", error.what());
} catch (const fs::filesystem_error& error) {
  throw UserError("data.records: cannot read {}: {}", error.path1().string(),
                  error.code().message());
}

}  // namespace baton
