find_package(hwy REQUIRED)

file(GLOB test_sources CONFIGURE_DEPENDS */*_test.cc)
baton_test(kernels_test harness.cc ${test_sources})
target_link_libraries(kernels_test PRIVATE baton_kernels hwy::hwy)
baton_test_uses_torch(kernels_test)
set_tests_properties(kernels_test PROPERTIES LABELS gpu)

# Restricts oneDNN to AVX2, as on a CPU without bf16 instructions, where GEMMs take other paths.
# The filter selects backends, so it does not depend on test names; selecting no test is a failure.
add_test(NAME kernels_test_avx2_gemm
         COMMAND kernels_test --gtest_brief=1 --gtest_filter=*/CPU_Float:*/CPU_BFloat16)
set_tests_properties(kernels_test_avx2_gemm PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2
                     FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")

add_executable(kernels_benchmark EXCLUDE_FROM_ALL ops/nearest_keys_benchmark.cc)
target_link_libraries(kernels_benchmark PRIVATE baton_kernels)
baton_uses_torch(kernels_benchmark)
