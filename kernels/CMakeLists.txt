# Includes point one way: ops/ -> reference/ -> runtime/ -> cpu/ and cuda/ -> raw/.

# The CPU kernels do not depend on LibTorch. Highway compiles each for several instruction sets,
# except those that gain little over a similar one and those with scalable vectors.
baton_library(baton_cpu_kernels cpu/*.cc EXCLUDE cpu/sgemm.cc)
if(BATON_SANITIZE)
  # With sanitizers, compiling every instruction set at -O3 would take an hour.
  target_compile_options(baton_cpu_kernels PRIVATE -O1 -march=native -DHWY_COMPILE_ONLY_STATIC)
else()
  target_compile_options(baton_cpu_kernels PRIVATE -O3
                         $<$<CONFIG:Check>:-DHWY_COMPILE_ONLY_STATIC>)
endif()
target_compile_definitions(baton_cpu_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX10_2|HWY_ALL_SVE|HWY_RVV)")
target_link_libraries(baton_cpu_kernels PRIVATE baton_base hwy::hwy OpenMP::OpenMP_CXX)
if(BATON_ONEDNN AND dnnl_FOUND)
  target_sources(baton_cpu_kernels PRIVATE cpu/sgemm.cc)
  target_link_libraries(baton_cpu_kernels PRIVATE DNNL::dnnl)
  # LibTorch bundles its own oneDNN and exports the function that initializes sgemm. If LibTorch is
  # loaded first, this copy is never initialized and falls back to code that is four times slower.
  target_link_options(baton_cpu_kernels INTERFACE
                      "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:DNNL::dnnl>,--pop-state")
  set_source_files_properties(cpu/onednn_gemm.cc PROPERTIES COMPILE_DEFINITIONS BATON_ONEDNN)
else()
  message(STATUS "Building without oneDNN: GEMMs on the CPU will be slower")
endif()

baton_library(baton_kernels ops/*.cc reference/*.cc runtime/*.cc)
baton_uses_torch(baton_kernels)
target_link_libraries(baton_kernels PUBLIC baton_base PRIVATE baton_cpu_kernels)

if(BATON_CUDA)
  add_subdirectory(cuda)
endif()
