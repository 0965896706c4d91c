// Names the run directories of a sweep, and matches them with those that already exist.
#pragma once

#include <map>

#include "trainer/sweep/trial_set.h"

namespace baton {

class ExistingRuns {
 public:
  // `context` and `source` must outlive the object.
  ExistingRuns(const TrainingContext& context, const std::optional<BranchSource>& source)
      : context_(context), source_(source) {}

  // Returns `prefix` followed by a hash of the first `stage_count` stages of `config` and of the
  // source's weights. Stored sweeps depend on the hash.
  std::string NameDirectory(const std::string& prefix, const Config& config,
                            int64_t stage_count) const;

  // Reads the runs under trials/ and shared/ other than `trial_directories`. Each is indexed by two
  // hashes: the one in its name, and the one that this release computes from its config.yaml.
  void Scan(const std::filesystem::path& sweep_directory,
            const std::set<std::string>& trial_directories);

  // Returns `directory`, unless it does not exist and another directory has the same hash, as that
  // of a renamed trial has. That one is then returned, and is not offered to a later call.
  std::string Resolve(const std::string& directory);

  // Returns the runs that Scan() has read and Resolve() has not returned, without labels or parents.
  std::vector<Trial> ListFormerRuns() const;

 private:
  // Returns nullopt if the run has not written its config yet.
  std::optional<Trial> ReadRun(const std::filesystem::path& sweep_directory,
                               const std::string& directory) const;

  const TrainingContext& context_;
  const std::optional<BranchSource>& source_;
  std::set<std::string> directories_;
  std::multimap<std::string, std::string> directories_by_hash_;
  std::map<std::string, Trial> unclaimed_runs_;  // By directory.
};

}  // namespace baton
