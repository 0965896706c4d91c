#include "data/corpus/document_set.h"

#include <charconv>
#include <format>
#include <iterator>

#include "base/error.h"
#include "base/strings.h"

namespace baton {
namespace {

constexpr size_t kDigitsPerHash = 16;

}  // namespace

void DocumentSet::Insert(std::span<const uint64_t> hashes) {
  const auto first_added = hashes_.insert(hashes_.end(), hashes.begin(), hashes.end());
  std::sort(first_added, hashes_.end());
  std::inplace_merge(hashes_.begin(), first_added, hashes_.end());
  hashes_.erase(std::unique(hashes_.begin(), hashes_.end()), hashes_.end());
  hashes_.resize(std::min(hashes_.size(), kMaxSize));
}

std::string DocumentSet::Serialize() const {
  std::string text;
  for (const uint64_t hash : hashes_) std::format_to(std::back_inserter(text), "{:016x}", hash);
  return text;
}

DocumentSet DocumentSet::Parse(std::string_view text) {
  std::vector<uint64_t> hashes;
  for (size_t offset = 0; offset < text.size(); offset += kDigitsPerHash) {
    const std::string_view digits = text.substr(offset, kDigitsPerHash);
    const char* end = digits.data() + digits.size();
    if (digits.size() != kDigitsPerHash ||
        std::from_chars(end - kDigitsPerHash, end, hashes.emplace_back(), 16).ptr != end)
      throw UserError("the document key at offset {} is not 16 hexadecimal digits", offset);
  }
  DocumentSet set;
  set.Insert(hashes);
  return set;
}

uint64_t GetPrefixHash(uint64_t hash) { return DeriveSeed(hash, HashText("prefix")); }

bool WasTrainedOn(const DocumentSet& trained_documents, uint64_t hash) {
  return trained_documents.Contains(hash) || trained_documents.Contains(GetPrefixHash(hash));
}

}  // namespace baton
