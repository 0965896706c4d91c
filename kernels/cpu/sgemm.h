// fp32 GEMM through oneDNN's BLAS-style sgemm. Only compiled in builds with oneDNN.
#pragma once

#include "kernels/raw/kernel_args.h"

namespace baton::raw {

void RunSgemm(const GemmArgs& args);

}  // namespace baton::raw
