# Finds the libraries that Baton links, for its own build and for a project that uses its package.

# Without a GPU to detect, LibTorch would select architectures that nvcc 13 doesn't support.
if(NOT TORCH_CUDA_ARCH_LIST)
  set(architectures "$ENV{TORCH_CUDA_ARCH_LIST}")
  if(NOT architectures)
    set(architectures "8.0;9.0;10.0;12.0+PTX")
  endif()
  set(TORCH_CUDA_ARCH_LIST "${architectures}" CACHE STRING "GPU architectures to compile for")
endif()
unset(ENV{TORCH_CUDA_ARCH_LIST})

# nvcc 13.0 has no C++23, and CMake would otherwise apply CMAKE_CXX_STANDARD to .cu files.
if(NOT DEFINED CMAKE_CUDA_STANDARD)
  set(CMAKE_CUDA_STANDARD 20)
endif()

find_package(Torch 2.10 REQUIRED)
# Tells base/logging.h to replace LibTorch's logging macros with glog's.
target_compile_definitions(torch INTERFACE BATON_USES_TORCH)
find_package(CURL 7.87 REQUIRED)
find_package(glog 0.7 REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
foreach(package Crc32c HighFive hwy nlohmann_json PkgConfig Threads yaml-cpp)
  find_package(${package} REQUIRED)
endforeach()
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(simdjson REQUIRED IMPORTED_TARGET simdjson>=4.6)
# The CMake packages of libzip and Arrow require tools and libraries that linking doesn't need.
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
if(BATON_PARQUET)
  pkg_check_modules(parquet QUIET IMPORTED_TARGET parquet)
endif()
if(BATON_COMPRESSION)
  pkg_check_modules(compression QUIET IMPORTED_TARGET libarchive libzstd zlib)
endif()
if(BATON_ONEDNN)
  find_package(dnnl CONFIG QUIET)
endif()

# A PyTorch wheel bundles its own copies of libraries that the host may have too.
if(EXISTS ${TORCH_INSTALL_PREFIX}/version.py)
  # Its OpenMP runtime, CUDA libraries and NCCL must be the ones that the process loads.
  cmake_path(GET TORCH_INSTALL_PREFIX PARENT_PATH site_packages)
  file(GLOB nvidia_libraries ${site_packages}/nvidia/*/lib)
  foreach(rpath CMAKE_BUILD_RPATH CMAKE_INSTALL_RPATH)
    list(APPEND ${rpath} ${TORCH_INSTALL_PREFIX}/lib ${nvidia_libraries})
  endforeach()
endif()

# CUDA and NCCL are built exactly when LibTorch has CUDA.
if(TARGET torch_cuda)
  set(BATON_CUDA ON)
  find_package(CUDAToolkit REQUIRED)
  # CMake would add the library directories of nvcc's host compiler to each link, and its older
  # libstdc++ and its sysroot would shadow those of the C++ compiler.
  list(FILTER CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES EXCLUDE REGEX "/lib(64)?/gcc(/|$)|/sysroot/")

  # cuDNN must be the copy that LibTorch loads. A wheel has it without the unversioned name.
  find_library(BATON_CUDNN_LIBRARY libcudnn.so.9
               HINTS ${TORCH_INSTALL_PREFIX}/../nvidia/cudnn/lib ${TORCH_INSTALL_PREFIX}/lib)
  if(BATON_CUDNN_LIBRARY AND NOT TARGET Baton::cudnn)
    add_library(Baton::cudnn SHARED IMPORTED)
    set_target_properties(Baton::cudnn PROPERTIES IMPORTED_LOCATION ${BATON_CUDNN_LIBRARY})
  endif()
endif()
