// A parameter as a backbone or memory declares it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace baton {

struct WeightSpec {
  enum class Init {
    kZeros,
    kOnes,
    kNormal,               // Mean 0 and standard deviation `stddev`.
    kLikeTokenEmbeddings,  // Normal, with the standard deviation of the scaled token embeddings.
  };

  // A double, because a mistyped size can overflow int64_t.
  double CountElements() const { return std::ranges::fold_left(shape, 1.0, std::multiplies()); }

  std::string name;  // Also its name in checkpoints.
  std::vector<int64_t> shape;
  Init init = Init::kZeros;
  double stddev = 0;
  bool is_block_matrix = false;  // A trainable projection matrix of a block: what Muon updates.
  bool is_frozen = false;
  // Set for a matrix that only this layer uses, and only in ops that read Parameter::compute, such
  // as ApplyLinear(). It can then be sharded, and has a master copy only while it trains.
  std::optional<int64_t> layer;
};

// The name of a memory's learned token embeddings.
inline constexpr const char* kMemoryTokensName = "memory.initial";

}  // namespace baton
