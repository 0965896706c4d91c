# The libraries that reports are drawn with (launch/env/plot.yml), and their license notices.

set(BATON_PLOT_PREFIX "" CACHE PATH "Where Vega-Lite and QuickJS are installed")
find_path(BATON_NODE_MODULES vega-lite/build/vega-lite.min.js HINTS ${BATON_PLOT_PREFIX}
          PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES share/vega-lite-cli/node_modules
          NO_CMAKE_FIND_ROOT_PATH DOC "A node_modules directory with vega and vega-lite")
find_path(BATON_QUICKJS_INCLUDE_DIR quickjs/quickjs.h HINTS ${BATON_PLOT_PREFIX}/include)
find_library(BATON_QUICKJS_LIBRARY libquickjs.a HINTS ${BATON_PLOT_PREFIX}/lib PATH_SUFFIXES quickjs)

# Sets `notices` to the licenses of the packages in Vega's bundles. Identical texts appear once.
function(baton_read_vega_notices)
  set(patterns vega* d3-* delaunator internmap robust-predicates topojson-client)
  list(TRANSFORM patterns REPLACE ".+" "${BATON_NODE_MODULES}/\\0/LICENSE")
  file(GLOB files RELATIVE ${BATON_NODE_MODULES} ${patterns})
  foreach(file ${files})
    file(SHA256 ${BATON_NODE_MODULES}/${file} digest)
    file(READ ${BATON_NODE_MODULES}/${file} text_${digest})
    cmake_path(GET file PARENT_PATH package)
    list(APPEND packages_${digest} ${package})
    list(APPEND digests ${digest})
  endforeach()
  list(REMOVE_DUPLICATES digests)
  set(notices "")
  foreach(digest ${digests})
    list(JOIN packages_${digest} "\n" packages)
    string(APPEND notices "${packages}\n\n${text_${digest}}\n----\n\n")
  endforeach()
  return(PROPAGATE notices)
endfunction()

# baton_add_plotting(TARGET): adds trainer/report's sources that need the libraries, if they are
# installed. Without them, report/page_unavailable.cc defines the same functions.
function(baton_add_plotting target)
  if(NOT (BATON_REPORTS AND BATON_NODE_MODULES AND BATON_QUICKJS_INCLUDE_DIR AND BATON_QUICKJS_LIBRARY))
    message(STATUS "Building without Vega-Lite or QuickJS: reports can't be written")
    return()
  endif()
  target_sources(${target} PRIVATE report/page_assets.cc report/svg_renderer.cc)
  set_property(SOURCE report/page_unavailable.cc PROPERTY COMPILE_DEFINITIONS BATON_REPORTS)
  set_property(SOURCE report/page_assets.cc PROPERTY COMPILE_OPTIONS
               --embed-dir=${BATON_NODE_MODULES} --embed-dir=${PROJECT_BINARY_DIR})
  # Searched last, because the directory may have other versions of Baton's other libraries.
  set_property(SOURCE report/svg_renderer.cc PROPERTY COMPILE_OPTIONS
               -idirafter${BATON_QUICKJS_INCLUDE_DIR})

  # QuickJS is a static library, so the package has a copy for the projects that link Baton.
  set(library_directory ${CMAKE_INSTALL_LIBDIR}/baton)
  install(FILES ${BATON_QUICKJS_LIBRARY} DESTINATION ${library_directory})
  target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:${BATON_QUICKJS_LIBRARY}>
                        $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${library_directory}/libquickjs.a>)

  baton_read_vega_notices()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/vega_notices.txt CONTENT "@notices@" @ONLY)
  # QuickJS's license is the first comment of its header.
  file(READ ${BATON_QUICKJS_INCLUDE_DIR}/quickjs/quickjs.h header)
  string(REGEX MATCH "^/\\*[^#]*\\*/" quickjs_notice "${header}")
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/THIRD_PARTY_NOTICES.txt
       CONTENT "@notices@quickjs\n\n@quickjs_notice@\n" @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/THIRD_PARTY_NOTICES.txt DESTINATION ${CMAKE_INSTALL_DATADIR}/baton)
endfunction()
