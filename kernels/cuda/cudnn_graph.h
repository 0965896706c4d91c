// The forward and backward passes of attention as cuDNN operation graphs. cudnn_graph.cc is the
// only source that includes cuDNN's C++ frontend, which is slow to compile.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <expected>
#include <memory>
#include <string>
#include <unordered_map>

#include "kernels/raw/cudnn_attention_shape.h"
#include "kernels/raw/kernel_args.h"

namespace baton::raw {

// Identifies the tensors of a graph. RaggedLayoutArgs describes those from kQueryCounts on.
struct CudnnTensorId {
  enum : int64_t {
    kQ = 1,
    kK,
    kV,
    kOut,
    kLogSumExps,  // fp32 [batch_size, query_head_count, query_count], also for ragged shapes.
    kOutGrad,
    kQGrad,
    kKGrad,
    kVGrad,
    kQueryCounts,
    kKeyCounts,
    kQOffsets,
    kKOffsets,
    kVOffsets,
    kOutOffsets,
    kDropoutSeed,
    kDropoutOffset,
  };
};

// The device address for each CudnnTensorId, aligned to 16 bytes.
using CudnnTensorAddresses = std::unordered_map<int64_t, void*>;

class CudnnGraph {
 public:
  enum class Pass { kForward, kBackward };

  // Compiles the engine that cuDNN's heuristics rank first. If cuDNN refuses `shape`, returns its
  // message.
  static std::expected<CudnnGraph, std::string> Build(cudnnHandle_t handle,
                                                      const CudnnAttentionShape& shape, Pass pass);

  // Sets the stream of `handle` to context.stream, and enqueues the kernels.
  void Enqueue(cudnnHandle_t handle, const CudaContext& context,
               CudnnTensorAddresses addresses) const;

 private:
  struct Implementation;

  std::shared_ptr<const Implementation> implementation_;
};

}  // namespace baton::raw
