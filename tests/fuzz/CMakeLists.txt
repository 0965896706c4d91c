# Only tests/fuzz/run links the fuzzer, with Clang. Other builds compile parsers.cc to keep it valid.
add_library(fuzz_entry OBJECT parsers.cc)
target_link_libraries(fuzz_entry PUBLIC baton_data baton_model_files PkgConfig::libzip)

if(BATON_SANITIZE MATCHES fuzzer)
  # Compiled again here, because the library that contains these sources links LibTorch.
  set(sources config/defaults.cc config/describe.cc config/fields.cc config/parse.cc
      config/value_types.cc eval/eval_length.cc eval/predictions.cc eval/sample_result.cc
      eval/scores.cc setup/curriculum.cc store/metrics_file.cc sweep/spec.cc ui/log.cc
      ui/terminal.cc)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/trainer/)
  add_executable(fuzz ${sources})
  target_link_libraries(fuzz PRIVATE fuzz_entry yaml-cpp::yaml-cpp)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
