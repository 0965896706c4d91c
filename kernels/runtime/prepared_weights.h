// Prepared weights: copies of a matrix in the format that its GEMMs read, computed once per update
// of the matrix rather than in every GEMM. A copy is allocated at its first use and then refreshed
// in place, so a CUDA graph may keep its address.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace baton {

enum class WeightFormat {
  kPlain,   // No copies: GEMMs read Parameter::compute.
  kPacked,  // oneDNN's blocked layout.
  kFp8,     // e4m3 with one scale per matrix.
};

// Not thread-safe.
class PreparedWeightCache {
 public:
  // Computes `copies` from `source`. It allocates them if `copies` is empty.
  using PrepareFunction = void (*)(const at::Tensor& source, std::vector<at::Tensor>& copies);

  WeightFormat format() const { return format_; }
  void SetFormat(WeightFormat format);  // Requires that no copy exists yet.

  // Returns what `prepare` computes from `source`, a 2-D view of the compute buffer. A stale copy
  // is refreshed first, except during a CUDA graph capture. A copy becomes stale through
  // InvalidateCopies() and, if `is_trainable`, when the buffer's ATen version changes.
  const std::vector<at::Tensor>& GetCopies(const at::Tensor& source, bool is_trainable,
                                           PrepareFunction prepare);
  void InvalidateCopies();
  void ReleaseCopies() { entries_.clear(); }
  void RefreshCopies();  // Refreshes only the stale ones.

 private:
  struct Entry {
    at::Tensor source;
    bool is_trainable;
    PrepareFunction prepare;
    std::vector<at::Tensor> copies;
    std::optional<int64_t> prepared_version;

    void RefreshIfStale();
  };

  WeightFormat format_ = WeightFormat::kPlain;
  // Keyed by the source's address, sizes and row stride, and the function's address.
  std::map<std::array<int64_t, 5>, Entry> entries_;
};

}  // namespace baton
