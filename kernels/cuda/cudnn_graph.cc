#include "kernels/cuda/cudnn_graph.h"

#include <cudnn_frontend.h>

#include <exception>
#include <stdexcept>
#include <utility>

namespace baton::raw {
namespace {

namespace frontend = cudnn_frontend;
using frontend::DataType_t;
using Id = CudnnTensorId;
using GraphTensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

// Adds one pass of attention to a graph.
class GraphBuilder {
 public:
  GraphBuilder(frontend::graph::Graph& graph, const CudnnAttentionShape& shape)
      : graph_(graph), shape_(shape) {
    graph.set_io_data_type(DataType_t::BFLOAT16)
        .set_intermediate_data_type(DataType_t::FLOAT)
        .set_compute_data_type(DataType_t::FLOAT);
    q_layout_ =
        MakeLayout(shape.query_head_count, shape.query_count, shape.q_row_stride, Id::kQOffsets);
    k_layout_ =
        MakeLayout(shape.kv_head_count, shape.key_count, shape.kv_row_stride, Id::kKOffsets);
    v_layout_ =
        MakeLayout(shape.kv_head_count, shape.key_count, shape.kv_row_stride, Id::kVOffsets);
    out_layout_ = MakeLayout(shape.query_head_count, shape.query_count,
                             shape.query_head_count * shape.head_dim, Id::kOutOffsets);
  }

  void AddForward() {
    auto options = MakeOptions<frontend::graph::SDPA_attributes>();
    // Also without a backward pass, so that a recomputation runs the same kernel.
    options.set_generate_stats(true);
    const auto [out, log_sum_exps] =
        graph_.sdpa(AddInput(Id::kQ, q_layout_), AddInput(Id::kK, k_layout_),
                    AddInput(Id::kV, v_layout_), options);
    DescribeMatrix(out, Id::kOut, out_layout_)->set_output(true);
    DescribeLogSumExps(log_sum_exps)->set_output(true);
  }

  // It does not call set_max_total_seq_len_q(), so cuDNN pads its intermediate tensors to the
  // shape's bounds. With that option, a plan would depend on the total row count, and the
  // intermediates would have the row stride of the whole QKV matrix.
  void AddBackward() {
    const auto [q_grad, k_grad, v_grad] = graph_.sdpa_backward(
        AddInput(Id::kQ, q_layout_), AddInput(Id::kK, k_layout_), AddInput(Id::kV, v_layout_),
        AddInput(Id::kOut, out_layout_), AddInput(Id::kOutGrad, out_layout_),
        DescribeLogSumExps(AddTensor()), MakeOptions<frontend::graph::SDPA_backward_attributes>());
    DescribeMatrix(q_grad, Id::kQGrad, q_layout_)->set_output(true);
    DescribeMatrix(k_grad, Id::kKGrad, k_layout_)->set_output(true);
    DescribeMatrix(v_grad, Id::kVGrad, v_layout_)->set_output(true);
  }

 private:
  // A packed matrix as [batch_size, head_count, row_count, head_dim]. A matrix and its gradient
  // have the same layout.
  struct Layout {
    int64_t head_count, row_count, row_stride;
    GraphTensor ragged_offsets;  // Null for a dense shape; otherwise replaces the batch stride.
  };

  GraphTensor AddTensor() { return graph_.tensor(frontend::graph::Tensor_attributes()); }

  GraphTensor AddVector(int64_t id, int64_t size, DataType_t type) {
    GraphTensor vector = AddTensor();
    vector->set_uid(id).set_dim({size, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(type);
    return vector;
  }

  Layout MakeLayout(int64_t head_count, int64_t row_count, int64_t row_stride, int64_t offsets_id) {
    return {head_count, row_count, row_stride,
            shape_.is_ragged ? AddVector(offsets_id, shape_.batch_size + 1, DataType_t::INT64)
                             : nullptr};
  }

  GraphTensor DescribeMatrix(GraphTensor tensor, int64_t id, const Layout& layout) const {
    tensor->set_uid(id)
        .set_data_type(DataType_t::BFLOAT16)
        .set_dim({shape_.batch_size, layout.head_count, layout.row_count, shape_.head_dim})
        .set_stride({layout.row_count * layout.row_stride, shape_.head_dim, layout.row_stride, 1})
        .set_ragged_offset(layout.ragged_offsets);
    return tensor;
  }

  GraphTensor DescribeLogSumExps(GraphTensor tensor) const {
    tensor->set_uid(Id::kLogSumExps)
        .set_data_type(DataType_t::FLOAT)
        .set_dim({shape_.batch_size, shape_.query_head_count, shape_.query_count, 1})
        .set_stride({shape_.query_head_count * shape_.query_count, shape_.query_count, 1, 1});
    return tensor;
  }

  GraphTensor AddInput(int64_t id, const Layout& layout) {
    return DescribeMatrix(AddTensor(), id, layout);
  }

  template <typename Options>
  Options MakeOptions() {
    Options options;
    options.set_name("attention");
    options.set_attn_scale(shape_.scale);
    if (shape_.causal_alignment != CausalAlignment::kNone) {
      options.set_diagonal_band_right_bound(0).set_diagonal_alignment(
          shape_.causal_alignment == CausalAlignment::kTopLeft
              ? frontend::DiagonalAlignment_t::TOP_LEFT
              : frontend::DiagonalAlignment_t::BOTTOM_RIGHT);
    }
    // The left bound counts the key on the diagonal.
    if (shape_.window > 0) options.set_diagonal_band_left_bound(static_cast<int>(shape_.window));
    if (shape_.is_ragged) {
      options.set_padding_mask(true)
          .set_seq_len_q(AddVector(Id::kQueryCounts, shape_.batch_size, DataType_t::INT32))
          .set_seq_len_kv(AddVector(Id::kKeyCounts, shape_.batch_size, DataType_t::INT32));
    }
    if (shape_.dropout_probability > 0) {
      options.set_dropout(shape_.dropout_probability,
                          AddVector(Id::kDropoutSeed, 1, DataType_t::INT64),
                          AddVector(Id::kDropoutOffset, 1, DataType_t::INT64));
    }
    return options;
  }

  frontend::graph::Graph& graph_;
  CudnnAttentionShape shape_;
  Layout q_layout_{}, k_layout_{}, v_layout_{}, out_layout_{};
};

}  // namespace

struct CudnnGraph::Implementation {
  frontend::graph::Graph graph;
  int64_t workspace_bytes = 0;
};

std::expected<CudnnGraph, std::string> CudnnGraph::Build(cudnnHandle_t handle,
                                                         const CudnnAttentionShape& shape,
                                                         Pass pass) {
  auto implementation = std::make_shared<Implementation>();
  frontend::graph::Graph& graph = implementation->graph;
  // The frontend reports most errors by status, and some by exception.
  try {
    GraphBuilder builder(graph, shape);
    if (pass == Pass::kForward) {
      builder.AddForward();
    } else {
      builder.AddBackward();
    }
    frontend::error_t status = graph.build(handle, {frontend::HeurMode_t::A});
    if (status.is_good()) status = graph.get_workspace_size(implementation->workspace_bytes);
    if (status.is_bad()) return std::unexpected(status.get_message());
  } catch (const std::exception& error) {
    return std::unexpected(error.what());
  }
  CudnnGraph result;
  result.implementation_ = std::move(implementation);
  return result;
}

void CudnnGraph::Enqueue(cudnnHandle_t handle, const CudaContext& context,
                         CudnnTensorAddresses addresses) const {
  if (const cudnnStatus_t status =
          cudnnSetStream(handle, static_cast<cudaStream_t>(context.stream));
      status != CUDNN_STATUS_SUCCESS) {
    throw std::runtime_error(std::string("cudnnSetStream: ") + cudnnGetErrorString(status));
  }
  frontend::error_t status = implementation_->graph.execute(
      handle, addresses, context.allocate_workspace(implementation_->workspace_bytes));
  if (status.is_bad()) throw std::runtime_error("cuDNN attention: " + status.get_message());
}

}  // namespace baton::raw
