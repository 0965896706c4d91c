include(../support/mpi.cmake)

add_executable(failing_job world/failing_job.cc)
target_link_libraries(failing_job PRIVATE baton_dist)

add_library(faulty_link MODULE transport/faulty_link.cc)
set_target_properties(faulty_link PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

baton_test(dist_test health/abort_monitor_test.cc health/stall_detection_test.cc
           schedule/schedule_test.cc schedule/simulator_test.cc schedule/step_partition_test.cc
           schedule/verifier.cc schedule/weight_collectives_test.cc
           world/abort_job_test.cc world/host_resources_test.cc)
target_link_libraries(dist_test PRIVATE baton_dist)
set_property(SOURCE world/abort_job_test.cc PROPERTY COMPILE_DEFINITIONS
             MPIEXEC="${MPIEXEC_EXECUTABLE}" FAILING_JOB="$<TARGET_FILE:failing_job>")
add_dependencies(dist_test failing_job)
baton_allow_mpirun(dist_test)

baton_mpi_test(dist_ranks_test RANKS 1 2 3 4 SOURCES transport/gpu_selection_test.cc
               transport/mpi_transport_test.cc world/world_test.cc)

add_executable(dist_benchmark EXCLUDE_FROM_ALL benchmark.cc)
target_link_libraries(dist_benchmark PRIVATE baton_dist)

if(BATON_CUDA)
  baton_mpi_test(dist_nccl_test RANKS 1 2 3 LABELS gpu SOURCES transport/nccl_transport_test.cc)
  target_link_libraries(dist_nccl_test PRIVATE CUDA::cudart)
endif()
