# Tests that run on several ranks.
include_guard(GLOBAL)

add_library(baton_mpi_main STATIC ${CMAKE_CURRENT_LIST_DIR}/mpi_main.cc)
target_link_libraries(baton_mpi_main PUBLIC baton_dist GTest::gmock)

# baton_allow_mpirun(TEST): lets a CTest test start more ranks than cores, on this host, as any user.
function(baton_allow_mpirun test)
  set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT
               OMP_NUM_THREADS=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm OMPI_ALLOW_RUN_AS_ROOT=1
               UCX_MEM_EVENTS=no OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
               PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe)
  if(NOT BATON_SANITIZE)
    set_property(TEST ${test} PROPERTY TIMEOUT 300)
  endif()
endfunction()

# baton_add_mpi_run(TEST PROGRAM RANK_COUNT): a CTest test that runs PROGRAM under mpirun. CTest
# shows a run in which every case skipped as skipped.
function(baton_add_mpi_run test program rank_count)
  add_test(NAME ${test} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${rank_count}
                                $<TARGET_FILE:${program}> --gtest_brief=1 --gtest_color=no)
  baton_allow_mpirun(${test})
  set_property(TEST ${test} PROPERTY SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")
endfunction()

# baton_mpi_test(NAME RANKS 1 2 ... [LABELS ...] SOURCES ...): a GoogleTest program that CTest runs
# under mpirun as NAME_np1, NAME_np2 and so on. Its tests get the World from tests/support/mpi.h.
function(baton_mpi_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "RANKS;LABELS;SOURCES")
  baton_test_binary(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE baton_mpi_main)
  foreach(ranks ${arg_RANKS})
    baton_add_mpi_run(${name}_np${ranks} ${name} ${ranks})
    set_property(TEST ${name}_np${ranks} PROPERTY LABELS ${arg_LABELS})
  endforeach()
endfunction()

# baton_shard_mpi_test(NAME RANK_COUNT SHARD_COUNT): divides the cases of NAME_np<RANK_COUNT> among
# it and further tests with the suffixes _shard1, _shard2 and so on, each with its own timeout.
function(baton_shard_mpi_test name rank_count shard_count)
  set(first_test ${name}_np${rank_count})
  set_property(TEST ${first_test} APPEND PROPERTY ENVIRONMENT GTEST_TOTAL_SHARDS=${shard_count})
  get_test_property(${first_test} ENVIRONMENT environment)
  get_test_property(${first_test} LABELS labels)
  math(EXPR last_index "${shard_count} - 1")
  foreach(index RANGE 1 ${last_index})
    set(test ${first_test}_shard${index})
    baton_add_mpi_run(${test} ${name} ${rank_count})
    set_property(TEST ${test} PROPERTY ENVIRONMENT ${environment} GTEST_SHARD_INDEX=${index})
    set_property(TEST ${test} PROPERTY LABELS ${labels})
  endforeach()
  set_property(TEST ${first_test} APPEND PROPERTY ENVIRONMENT GTEST_SHARD_INDEX=0)
endfunction()
