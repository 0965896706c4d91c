# Ranks, schedules and transports. Nothing here uses LibTorch. A subdirectory includes only earlier
# ones of comm/, health/, world/ and transport/. schedule/ includes none of them.

baton_library(baton_dist health/*.cc schedule/*.cc transport/*.cc world/*.cc
              EXCLUDE transport/nccl_transport.cc)
target_link_libraries(baton_dist PUBLIC baton_base PRIVATE MPI::MPI_C Threads::Threads)
target_compile_definitions(baton_dist PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
# Vectorizes the all-reduce's addition loop.
set_source_files_properties(transport/ring_collectives.cc PROPERTIES COMPILE_OPTIONS -O3)

if(BATON_CUDA)
  # A process must load only one NCCL, so LibTorch's copy takes precedence. A PyTorch wheel's copy
  # is in a separate wheel, which has no unversioned library name.
  set(torch_nccl_prefixes ${TORCH_INSTALL_PREFIX}/../nvidia/nccl ${TORCH_INSTALL_PREFIX})
  find_library(NCCL_LIBRARY libnccl.so.2 PATHS ${torch_nccl_prefixes} PATH_SUFFIXES lib
               NO_DEFAULT_PATH)
  find_library(NCCL_LIBRARY libnccl.so.2 REQUIRED)
  cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_directory)
  find_path(NCCL_INCLUDE_DIR nccl.h PATHS ${nccl_directory}/../include NO_DEFAULT_PATH)
  find_path(NCCL_INCLUDE_DIR nccl.h REQUIRED)

  target_sources(baton_dist PRIVATE transport/nccl_transport.cc)
  target_include_directories(baton_dist SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(baton_dist PRIVATE ${NCCL_LIBRARY} CUDA::cudart)
endif()
