# Baton::memory_test gives a test program BATON_TEST_MEMORY and a main(). It is installed as source
# files, so that only a project that links it needs GoogleTest.
set(sources harness/memory_test.cc harness/model_checks.cc harness/step_runner.cc)
set(support_sources support/models.cc support/mpi_main.cc)
set(installed_tests ${CMAKE_INSTALL_INCLUDEDIR}/baton/tests)

add_library(baton_memory_test INTERFACE)
foreach(source ${sources})
  target_sources(baton_memory_test INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/tests/${source}>)
endforeach()
foreach(source ${sources} ${support_sources})
  target_sources(baton_memory_test INTERFACE $<INSTALL_INTERFACE:${installed_tests}/${source}>)
endforeach()
target_link_libraries(baton_memory_test INTERFACE baton_trainer GTest::gmock)
set_target_properties(baton_memory_test PROPERTIES EXPORT_NAME memory_test)

install(TARGETS baton_memory_test EXPORT Baton)
install(DIRECTORY ./ DESTINATION ${installed_tests}/harness PATTERN CMakeLists.txt EXCLUDE)
install(FILES ../support/models.cc ../support/models.h ../support/mpi.h ../support/mpi_main.cc
        DESTINATION ${installed_tests}/support)
