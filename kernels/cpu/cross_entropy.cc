#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/cross_entropy.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/parallel_for.h"
#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

void RunCrossEntropyForward(const CrossEntropyForwardArgs args, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const float* logits = args.logits + row * args.row_stride;
    Real max_logit = Broadcast(logits[0]);
    ForEachVector(args.vocab_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
      max_logit = hn::Max(max_logit, FillTail(Load(logits + i, lane_count), lane_count, max_logit));
    });
    max_logit = hn::MaxOfLanes(RealTag(), max_logit);
    Real total = Broadcast(0);
    ForEachVector(args.vocab_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
      total += FillTail(Exp(Load(logits + i, lane_count) - max_logit), lane_count, Broadcast(0));
    });
    const float log_total = std::log(SumLanes(total));
    args.log_sum_exps[row] = hn::GetLane(max_logit) + log_total;
    args.losses[row] = hn::GetLane(max_logit) - logits[args.labels[row]] + log_total;
  }
}

void RunCrossEntropyBackward(const CrossEntropyBackwardArgs backward, int64_t begin, int64_t end) {
  const CrossEntropyForwardArgs& args = backward.forward;
  const Real scale = Broadcast(*backward.loss_grad);
  DispatchDataType(backward.type, [&]<typename T>(T) BATON_LAMBDA {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t row_offset = row * args.row_stride;
      const Real log_sum_exp = Broadcast(args.log_sum_exps[row]);
      const Bits label = BroadcastBits(args.labels[row]);
      ForEachVector(args.vocab_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
        const Real logit = Load(args.logits + row_offset + i, lane_count);
        Store(scale * ComputeCrossEntropyGrad(logit, log_sum_exp, GetColumnIndices(i) == label),
              static_cast<T*>(backward.logits_grad) + row_offset + i, lane_count);
      });
    }
  });
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {

HWY_EXPORT(RunCrossEntropyForward);
HWY_EXPORT(RunCrossEntropyBackward);

void RunKernel(const CpuContext&, const CrossEntropyForwardArgs& args) {
  ParallelFor(args.row_count, args.vocab_size,
              std::bind_front(HWY_DYNAMIC_POINTER(RunCrossEntropyForward), args));
}

void RunKernel(const CpuContext&, const CrossEntropyBackwardArgs& args) {
  ParallelFor(args.forward.row_count, args.forward.vocab_size,
              std::bind_front(HWY_DYNAMIC_POINTER(RunCrossEntropyBackward), args));
}

}  // namespace baton::raw
#endif
