find_package(GTest REQUIRED)

# baton_test_binary(NAME SOURCES...): a GoogleTest program.
function(baton_test_binary name)
  add_executable(${name} ${ARGN})
  target_compile_definitions(${name} PRIVATE BATON_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  if(NOT BATON_SANITIZE)
    target_compile_options(${name} PRIVATE -O1)
  endif()
  target_link_libraries(${name} PRIVATE baton_base GTest::gmock)
endfunction()

# baton_test(NAME SOURCES...): the same with GoogleTest's main, run by CTest.
function(baton_test name)
  baton_test_binary(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

# Tests that use LibTorch spend their time in libraries, so they are not optimized, which halves
# their compile time. GCC then needs another precompiled header.
add_library(baton_test_headers OBJECT ${PROJECT_BINARY_DIR}/torch_headers.cc)
target_link_libraries(baton_test_headers PRIVATE torch nlohmann_json::nlohmann_json GTest::gmock)
target_compile_options(baton_test_headers PRIVATE -O0)
target_precompile_headers(baton_test_headers PRIVATE ${BATON_TORCH_HEADERS} <gmock/gmock.h>)

# baton_test_uses_torch(TARGET): like baton_uses_torch(), for a test.
function(baton_test_uses_torch target)
  target_link_libraries(${target} PUBLIC torch PRIVATE GTest::gmock)
  target_compile_options(${target} PRIVATE -O0)
  target_precompile_headers(${target} REUSE_FROM baton_test_headers)
endfunction()

add_library(baton_test_models STATIC support/models.cc support/reference_model.cc)
target_link_libraries(baton_test_models PUBLIC baton_model)
baton_test_uses_torch(baton_test_models)

# tests/package/check builds it against the installed package. This gives the linters its flags.
add_library(own_memory OBJECT EXCLUDE_FROM_ALL package/own_memory/main.cc
            package/own_memory/leaky_rmt_test.cc)
target_include_directories(own_memory PRIVATE package/own_memory)
target_link_libraries(own_memory PRIVATE baton_memory_test)

foreach(directory base kernels model data dist harness trainer launch fuzz)
  add_subdirectory(${directory})
endforeach()

# The programs of the tests that have the label gpu. They include every source that BATON_CUDA
# affects, so this target also checks that the CUDA configuration compiles.
add_custom_target(gpu_programs)
add_dependencies(gpu_programs baton faulty_link kernels_test trainer_ranks_test)
if(BATON_CUDA)
  add_dependencies(gpu_programs dist_nccl_test)
endif()
