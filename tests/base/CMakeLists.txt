baton_test(base_test logging_test.cc paths_test.cc strings_test.cc)
