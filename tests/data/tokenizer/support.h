// Helpers for the tests that compare token ids with Python's.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/files.h"
#include "tests/data/support.h"

namespace baton::test {

inline std::string ReadFileBytes(const std::filesystem::path& path) {
  return {std::istreambuf_iterator<char>(OpenFile(path).rdbuf()), {}};
}

// Reads a file of native 32-bit integers.
inline std::vector<int32_t> ReadIds(const std::filesystem::path& path) {
  const std::string raw = ReadFileBytes(path);
  std::vector<int32_t> ids(raw.size() / sizeof(int32_t));
  raw.copy(reinterpret_cast<char*>(ids.data()), raw.size());
  return ids;
}

inline std::vector<int32_t> EncodeInSmallBlocks(const Tokenizer& tokenizer, std::string_view text) {
  Rng rng(2);
  std::vector<int32_t> all_ids;
  const auto read = [&] {
    std::string block(text.substr(0, rng.NextInt(1, 9)));
    text.remove_prefix(block.size());
    return block;
  };
  tokenizer.EncodeStream(read,
                         [&](auto ids) { all_ids.insert(all_ids.end(), ids.begin(), ids.end()); });
  return all_ids;
}

}  // namespace baton::test
