#include "kernels/ops/weight_grad.h"

#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>

#include "kernels/ops/gemm.h"

namespace baton {

void RunWeightGrad(const DeferredWeightGrad& job) {
  RECORD_USER_SCOPE("linear weight gradient");
  const at::NoGradGuard no_grad;
  RunGemmWithOptions(job.out_grad.t(), job.x, job.grad_buffer,
                     {.accumulate = true, .a_scale = job.out_grad_scale, .b_scale = job.x_scale});
}

}  // namespace baton
