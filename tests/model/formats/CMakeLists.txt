pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

baton_test(model_files_test state_dict_test.cc)
target_link_libraries(model_files_test PRIVATE baton_model_files PkgConfig::libzip)

baton_test_binary(model_files_probe probe.cc)
target_link_libraries(model_files_probe PRIVATE baton_model_files)
baton_pytest(model_files_python_test ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(model_files_python_test PROPERTIES
                     ENVIRONMENT BATON_PROBE=$<TARGET_FILE:model_files_probe>)
