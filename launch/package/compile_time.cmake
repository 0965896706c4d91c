# Reduces compile time: precompiled headers, one instantiation of std::format, unity builds and the
# unoptimized build type Check.
include(${CMAKE_CURRENT_LIST_DIR}/unity_build.cmake)

# In C++23, each file that calls std::format instantiates and compiles all of its formatters, which
# takes about 4 s. libstdc++ avoids that with an `extern template`, but only in C++20. The
# precompiled headers repeat that declaration, and baton_base has the one C++23 instantiation. The
# function is internal to libstdc++, so other releases compile without this.
set(format_instantiation [[
#include <format>
#if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE == 16
@linkage@ template std::__format::_Sink_iter<char> std::__format::__do_vformat_to<char, 1>(
    std::__format::_Sink_iter<char>, std::string_view, std::format_context&);
#endif
]])
set(linkage extern)
file(CONFIGURE OUTPUT format_instantiation.h CONTENT "${format_instantiation}" @ONLY)
set(linkage "")
file(CONFIGURE OUTPUT format_instantiation.cc CONTENT "${format_instantiation}" @ONLY)

set(BATON_COMMON_HEADERS <algorithm> <chrono> <expected> <filesystem> <format> <fstream>
    <functional> <map> <memory> <optional> <print> <ranges> <set> <span> <unordered_map>
    <nlohmann/json.hpp> ${PROJECT_BINARY_DIR}/format_instantiation.h)

# LibTorch's headers take most of the compile time, so all targets share one precompiled copy.
set(BATON_TORCH_HEADERS ${BATON_COMMON_HEADERS} <ATen/ATen.h> <torch/csrc/autograd/autograd.h>
    <torch/csrc/autograd/custom_function.h>)
file(CONFIGURE OUTPUT torch_headers.cc CONTENT "")
add_library(baton_torch_headers OBJECT ${PROJECT_BINARY_DIR}/torch_headers.cc)
target_link_libraries(baton_torch_headers PRIVATE torch nlohmann_json::nlohmann_json)
target_precompile_headers(baton_torch_headers PRIVATE ${BATON_TORCH_HEADERS})

# baton_uses_torch(TARGET): links LibTorch and uses the shared precompiled header.
function(baton_uses_torch target)
  target_link_libraries(${target} PUBLIC torch)
  target_precompile_headers(${target} REUSE_FROM baton_torch_headers)
endfunction()

# Gives TARGET its own precompiled BATON_COMMON_HEADERS, if it has enough sources to repay that.
# Targets can't share one, because their libraries define macros such as _FILE_OFFSET_BITS.
function(baton_precompile_common_headers target)
  get_target_property(sources ${target} SOURCES)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  get_target_property(uses_torch_headers ${target} PRECOMPILE_HEADERS_REUSE_FROM)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  list(LENGTH sources source_count)
  # The Highway and cuBLASLt kernels include few of these headers.
  if(uses_torch_headers OR source_count LESS 4 OR libraries MATCHES "hwy::hwy|CUDA::cublasLt")
    return()
  endif()
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
  target_precompile_headers(${target} PRIVATE ${BATON_COMMON_HEADERS})
  if(GTest::gmock IN_LIST libraries)
    target_precompile_headers(${target} PRIVATE <gmock/gmock.h>)
  endif()

  # A source with options of its own can't use the precompiled header.
  get_target_property(source_directory ${target} SOURCE_DIR)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${source_directory})
    get_source_file_property(options ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    if(options)
      set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

# Applies the above to every target in DIRECTORY and below. Call it after they are all defined.
function(baton_reduce_compile_time directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    # A PyTorch wheel's CMake package defines such targets. They compile nothing.
    get_target_property(type ${target} TYPE)
    if(type MATCHES "INTERFACE_LIBRARY|UTILITY")
      continue()
    endif()
    baton_precompile_common_headers(${target})
    baton_group_sources(${target})
    # Last on the command line, so that it overrides the target's own optimization level.
    target_compile_options(${target} PRIVATE $<$<AND:$<CONFIG:Check>,$<COMPILE_LANGUAGE:CXX>>:-O0>)
  endforeach()
  get_directory_property(subdirectories DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(subdirectory ${subdirectories})
    baton_reduce_compile_time(${subdirectory})
  endforeach()
endfunction()
