# Unity builds: the sources of a target that are in one directory compile as one translation unit.
# A precompiled header saves parsing, but each translation unit still instantiates the templates
# that it uses, which takes 5 s for an empty file with LibTorch's headers.
#
# The files of a group share their anonymous namespace, so two definitions of one name are a
# compile error. It is on by default so that such an error appears in every build, not only in CI.
option(CMAKE_UNITY_BUILD "Compile the sources of each directory as one translation unit" ON)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)  # Lets ccache share objects between checkouts.

# Highway's sources include themselves once per instruction set. nvcc's time goes to device code,
# which the files don't share. Memories and tasks implement one interface with the same local names.
set(BATON_UNGROUPED_DIRECTORIES data/tasks kernels/cpu kernels/cuda model/memories)

# Groups TARGET's sources by the first two components of their directory, such as tests/kernels.
# CMake compiles a source alone if it has no group, or has options or definitions of its own.
function(baton_group_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  get_target_property(source_directory ${target} SOURCE_DIR)
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${source_directory} NORMALIZE)
    cmake_path(IS_PREFIX PROJECT_BINARY_DIR ${source} is_generated)
    cmake_path(GET source PARENT_PATH directory)
    cmake_path(RELATIVE_PATH directory BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(REGEX MATCH "^[^/]+(/[^/]+)?" directory ${directory})
    if(NOT is_generated AND NOT directory IN_LIST BATON_UNGROUPED_DIRECTORIES)
      string(MAKE_C_IDENTIFIER ${directory} group)
      set_property(SOURCE ${source} TARGET_DIRECTORY ${target} PROPERTY UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
