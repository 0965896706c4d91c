// Reads the parts of a checkpoint that are not tensors, without LibTorch.
// docs/reference/checkpoints.md specifies the format.
#pragma once

#include <filesystem>
#include <optional>

#include "data/chat/chat_template.h"
#include "model/architecture.h"
#include "trainer/setup/curriculum.h"
#include "trainer/store/hdf5.h"

namespace baton {

inline constexpr const char* kBackboneFileName = "backbone.h5";

// The values of the attribute format_version.
inline constexpr int64_t kCompleteFormatVersion = 1;
// The frozen weights are in a backbone file (backbone_file.h), and the tokenizer is compressed.
inline constexpr int64_t kSplitFormatVersion = 2;

// The dataset by which a backbone file and its checkpoints are matched.
inline constexpr const char* kBackboneDigestName = "backbone_digest";

// The dataset that a checkpoint has if its model has a chat template. See ModelSetup.
inline constexpr const char* kChatName = "chat";
struct StoredChat {
  ChatTemplate chat_template;
  bool is_chat_model = false;
};
std::string SerializeStoredChat(const StoredChat& chat);

// Returns what makes `path` unusable as the backbone file with `digest`, or an empty string. Reads
// the weights only if `verifies_checksums`. Throws a UserError for an I/O error.
std::string FindBackboneFileError(const std::filesystem::path& path, const std::string& digest,
                                  bool verifies_checksums = false);

// Methods throw DamagedFileError for missing or inconsistent content.
class CheckpointFile {
 public:
  explicit CheckpointFile(const std::filesystem::path& path);

  const std::string& path() const { return path_; }
  const Hdf5Reader& file() const { return file_; }

  int64_t format_version() const { return format_version_; }
  // Empty for a complete checkpoint.
  const std::string& backbone_digest() const { return backbone_digest_; }
  // Returns the file with the frozen weights: file() for a complete checkpoint,
  // and otherwise the backbone file beside it or in the parent directory. That is opened on the
  // first call, which throws a UserError that names each path tried if none matches.
  const Hdf5Reader& GetBackboneFile() const;

  Config ReadConfig() const;
  Architecture ReadBackbone() const;
  // Returns nullopt for an imported model.
  std::optional<TrainingProgress> ReadProgress() const;
  DocumentSet ReadTrainedDocuments() const;
  StoredChat ReadChat() const;

  // Copies the checkpoint to `destination` with `config` in place of its own. Both configs must
  // train identically up to this step, as a sweep's trials that share stages do. Unless
  // `keeps_plan`, a resume from the copy runs the planner again.
  void CopyWithConfig(Config config, bool keeps_plan,
                      const std::filesystem::path& destination) const;

 private:
  std::string path_;
  Hdf5Reader file_;
  int64_t format_version_;
  std::string backbone_digest_;
  mutable std::optional<Hdf5Reader> backbone_file_;
};

}  // namespace baton
