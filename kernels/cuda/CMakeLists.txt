# find_package(Torch) has enabled the CUDA language, for the architectures in TORCH_CUDA_ARCH_LIST.

baton_library(baton_cuda_kernels *.cu *.cc EXCLUDE cudnn_attention.cc cudnn_graph.cc)
set_target_properties(baton_cuda_kernels PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Shared)
target_link_libraries(baton_cuda_kernels PRIVATE baton_base CUDA::cublasLt CUDA::cudart)
target_link_libraries(baton_kernels PRIVATE baton_cuda_kernels)

# pip installs the headers of nvidia-cudnn-frontend in site-packages/include. Releases without
# cuda_graph_retention.h would let an evicted plan unload kernels that a CUDA graph replays.
file(GLOB python_includes ${TORCH_INSTALL_PREFIX}/lib/python3.*/site-packages/include)
find_path(BATON_CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend/utils/cuda_graph_retention.h
          HINTS ${python_includes} PATHS ${TORCH_INSTALL_PREFIX}/../include)
cmake_path(GET BATON_CUDNN_LIBRARY PARENT_PATH cudnn_library_directory)
find_path(BATON_CUDNN_INCLUDE_DIR cudnn.h HINTS ${cudnn_library_directory}/../include)
if(NOT BATON_CUDNN_LIBRARY OR NOT BATON_CUDNN_INCLUDE_DIR OR NOT BATON_CUDNN_FRONTEND_INCLUDE_DIR)
  message(WARNING "Building without cuDNN: attention will use only FlashAttention, which is slower "
          "on Hopper and later. libcudnn.so.9: ${BATON_CUDNN_LIBRARY}; cudnn.h: "
          "${BATON_CUDNN_INCLUDE_DIR}; nvidia-cudnn-frontend 1.36 or later: "
          "${BATON_CUDNN_FRONTEND_INCLUDE_DIR}")
  return()
endif()

target_sources(baton_cuda_kernels PRIVATE cudnn_attention.cc cudnn_graph.cc)
target_include_directories(baton_cuda_kernels SYSTEM PRIVATE ${BATON_CUDNN_INCLUDE_DIR}
                           ${BATON_CUDNN_FRONTEND_INCLUDE_DIR})
# LibTorch's CUDA::nvrtc target would also link the driver, which the frontend doesn't call directly.
target_link_libraries(baton_cuda_kernels PRIVATE Baton::cudnn $<TARGET_FILE:CUDA::nvrtc>)
target_compile_definitions(baton_kernels PUBLIC BATON_CUDNN)
# Hidden visibility keeps the frontend's inline functions apart from those of LibTorch's copy, which
# is another release. It only builds and launches plans, so optimization would not repay its time.
set_source_files_properties(cudnn_graph.cc PROPERTIES
  COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB COMPILE_OPTIONS "-fvisibility=hidden;-O0")
