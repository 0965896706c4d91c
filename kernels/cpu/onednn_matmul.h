// oneDNN's matmul primitive for one GEMM shape, and the layout of its packed weights. Only for
// onednn_gemm.cc.
#pragma once

#include <hwy/aligned_allocator.h>

#include <array>
#include <dnnl.hpp>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <tuple>

#include "kernels/raw/kernel_args.h"

namespace baton::raw {

inline dnnl::memory::data_type ToDnnlType(DataType type) {
  return type == DataType::kBFloat16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

inline dnnl::memory::desc MakeDescriptor(DataType type, const dnnl::memory::dims& sizes,
                                         const MatrixView& matrix) {
  return {sizes, ToDnnlType(type), {matrix.batch_stride, matrix.row_stride, matrix.column_stride}};
}

// Returns true for the name of a JIT-compiled matmul, such as "brg_matmul:avx10_1_512_amx". The
// only other implementation that accepts blocked weights is the far slower reference.
inline bool IsBrgemm(std::string_view implementation) { return implementation.starts_with("brg"); }

struct PackedLayout {
  dnnl::memory::desc descriptor;
  std::string implementation;  // The matmul that chose the layout.
};

// Returns the layout that oneDNN prefers for b [k, n] at a typical row count. All row counts use
// it. It is chosen once per process, so a packed copy stays valid if the thread count changes.
inline const PackedLayout& GetPackedLayout(DataType type, int64_t k, int64_t n) {
  constexpr int64_t kTypicalRowCount = 512;
  static std::mutex mutex;
  static std::map<std::tuple<DataType, int64_t, int64_t>, PackedLayout> layouts;
  const std::scoped_lock lock(mutex);
  PackedLayout& layout = layouts[{type, k, n}];
  if (layout.implementation.empty()) {
    using Tag = dnnl::memory::format_tag;
    const dnnl::matmul::primitive_desc matmul(
        dnnl::engine(dnnl::engine::kind::cpu, 0),
        {{1, kTypicalRowCount, k}, ToDnnlType(type), Tag::abc},
        {{1, k, n}, ToDnnlType(type), Tag::any},
        {{1, kTypicalRowCount, n}, ToDnnlType(type), Tag::abc});
    layout = {matmul.weights_desc(), matmul.impl_info_str()};
  }
  return layout;
}

// A compiled matmul with its operands' memory objects, so that Execute() only sets pointers.
class MatmulPrimitive {
 public:
  MatmulPrimitive(const GemmArgs& args, const dnnl::engine& engine) {
    const auto a_descriptor = MakeDescriptor(args.type, {args.batch_size, args.m, args.k}, args.a);
    const auto c_descriptor =
        MakeDescriptor(args.c_type, {args.batch_size, args.m, args.n},
                       {args.c, args.m * args.c_row_stride, args.c_row_stride, 1});
    const auto bias_descriptor =
        args.bias != nullptr
            ? MakeDescriptor(args.type, {1, 1, args.n}, {args.bias, args.n, args.n, 1})
            : dnnl::memory::desc();
    dnnl::post_ops post_ops;
    if (args.accumulate) post_ops.append_sum();
    if (args.epilogue == GemmEpilogue::kGelu) {
      post_ops.append_eltwise(dnnl::algorithm::eltwise_gelu_tanh, 0, 0);
    }
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_post_ops(post_ops);
    const auto describe_matmul = [&](const dnnl::memory::desc& b_descriptor, bool allow_empty) {
      return dnnl::matmul::primitive_desc(engine, a_descriptor, b_descriptor, bias_descriptor,
                                          c_descriptor, attributes, allow_empty);
    };
    auto b_descriptor = MakeDescriptor(args.type, {args.batch_size, args.k, args.n}, args.b);
    auto primitive_descriptor = describe_matmul(b_descriptor, /*allow_empty=*/false);
    if (args.packed_b != nullptr) {
      // An implementation can reject the layout at this row count, and oneDNN then selects a slower
      // one: AVX-512 instead of AMX, or the reference. The unpacked b is used in that case.
      const PackedLayout& layout = GetPackedLayout(args.type, args.k, args.n);
      const auto packed = describe_matmul(layout.descriptor, /*allow_empty=*/true);
      const std::string_view name = packed ? packed.impl_info_str() : "";
      uses_packed_b_ = IsBrgemm(name) && (name == layout.implementation ||
                                          name == primitive_descriptor.impl_info_str());
      if (uses_packed_b_) {
        b_descriptor = layout.descriptor;
        primitive_descriptor = packed;
      }
    }
    matmul_ = dnnl::matmul(primitive_descriptor);
    scratchpad_bytes_ = primitive_descriptor.scratchpad_desc().get_size();
    operands_ = {
        dnnl::memory(a_descriptor, engine, nullptr), dnnl::memory(b_descriptor, engine, nullptr),
        dnnl::memory(bias_descriptor, engine, nullptr), dnnl::memory(c_descriptor, engine, nullptr),
        dnnl::memory(primitive_descriptor.scratchpad_desc(), engine, nullptr)};
  }

  void Execute(const GemmArgs& args, const dnnl::stream& stream,
               hwy::AlignedVector<char>& scratchpad) const {
    if (scratchpad.size() < scratchpad_bytes_) {
      scratchpad = hwy::AlignedVector<char>(scratchpad_bytes_);
    }
    constexpr std::array kArgumentIds = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS,
                                         DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD};
    const std::array<const void*, 5> data = {args.a.data,
                                             uses_packed_b_ ? args.packed_b : args.b.data,
                                             args.bias, args.c, scratchpad.data()};
    std::array<dnnl_exec_arg_t, 5> execute_args;
    for (size_t i = 0; i < execute_args.size(); ++i) {
      operands_[i].set_data_handle(const_cast<void*>(data[i]));
      execute_args[i] = {kArgumentIds[i], operands_[i].get()};
    }
    dnnl::error::wrap_c_api(dnnl_primitive_execute(matmul_.get(), stream.get(), execute_args.size(),
                                                   execute_args.data()),
                            "could not execute a oneDNN matmul primitive");
  }

 private:
  dnnl::matmul matmul_;
  bool uses_packed_b_ = false;
  size_t scratchpad_bytes_;
  std::array<dnnl::memory, 5> operands_;
};

}  // namespace baton::raw
