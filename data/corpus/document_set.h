// The content hashes of the documents that a model was trained on. Checkpoints store them, so that
// evaluation can exclude those documents.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

class DocumentSet {
 public:
  // Limits the serialized size to 4 MB. Beyond it, only the smallest hashes are kept.
  static constexpr size_t kMaxSize = 250'000;

  void Insert(std::span<const uint64_t> hashes);
  bool Contains(uint64_t hash) const { return std::ranges::binary_search(hashes_, hash); }
  const std::vector<uint64_t>& hashes() const { return hashes_; }

  // Returns 16 hexadecimal digits per hash, without separators.
  std::string Serialize() const;
  // The inverse of Serialize. Throws a UserError for malformed text.
  static DocumentSet Parse(std::string_view text);

 private:
  std::vector<uint64_t> hashes_;  // Sorted and distinct.
};

// Returns the entry that marks a document of which only a prefix was trained on.
uint64_t GetPrefixHash(uint64_t hash);
// Returns true if `trained_documents` contains the document with `hash`, or a prefix of it.
bool WasTrainedOn(const DocumentSet& trained_documents, uint64_t hash);

}  // namespace baton
