cmake_minimum_required(VERSION 4.4)
project(Baton VERSION 0.6.0 LANGUAGES C CXX)

# Clang is accepted because the fuzzers need it.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND
   NOT (CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 16))
  message(FATAL_ERROR "Baton is written in C++23 and needs GCC 16 or later, but ${CMAKE_CXX_COMPILER} "
          "is ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. Set CMAKE_CXX_COMPILER in a new "
          "build directory, or build with launch/run, which installs GCC 16. "
          "See docs/guides/install.md.")
endif()

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# The kernels set -O3 themselves; elsewhere it only lengthens the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# The build type Check compiles the same code as Release, without optimization.
set(CMAKE_CXX_FLAGS_CHECK "-DNDEBUG")

option(BATON_TESTS "Build the tests" ON)
option(BATON_ONEDNN "Use oneDNN for GEMMs on the CPU, if it is installed" ON)
option(BATON_PARQUET "Read Parquet files with Arrow, if it is installed" ON)
option(BATON_COMPRESSION "Read compressed data with libarchive, zlib and zstd, if they are installed" ON)
option(BATON_REPORTS "Draw reports with Vega-Lite and QuickJS, if they are installed" ON)
option(BATON_WERROR "Treat warnings in Baton's source as errors" OFF)

set(BATON_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")
if(BATON_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-Og -g1")
  add_compile_options(-fsanitize=${BATON_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${BATON_SANITIZE})
endif()

include(GNUInstallDirs)
include(launch/package/libraries.cmake)
include(launch/package/plotting.cmake)
include(launch/package/compile_time.cmake)

# baton_library(NAME GLOBS... [EXCLUDE FILES...]): a static library with the project's warnings.
function(baton_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" EXCLUDE)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${arg_UNPARSED_ARGUMENTS})
  list(REMOVE_ITEM sources ${arg_EXCLUDE} "")
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/baton>)
  target_compile_features(${name} PUBLIC cxx_std_23)
  target_compile_definitions(${name} PUBLIC $<$<BOOL:${BATON_CUDA}>:BATON_CUDA>)
  install(TARGETS ${name} EXPORT Baton)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra
                         -Wno-missing-field-initializers -Wno-sign-compare>)
  set_target_properties(${name} PROPERTIES COMPILE_WARNING_AS_ERROR ${BATON_WERROR})
endfunction()

foreach(directory base kernels model data dist trainer launch)
  add_subdirectory(${directory})
endforeach()
target_sources(baton_base PRIVATE ${PROJECT_BINARY_DIR}/format_instantiation.cc)

include(launch/package/install.cmake)

# baton_pytest(NAME ARGUMENTS...): a test that runs pytest, and is skipped if $BATON_PYTHON is unset.
function(baton_pytest name)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/support/pytest ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

if(BATON_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

baton_reduce_compile_time(${PROJECT_SOURCE_DIR})
