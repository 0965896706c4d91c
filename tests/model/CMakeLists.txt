add_subdirectory(formats)

baton_test(model_test backbone_config_test.cc backbones_test.cc block_test.cc camelot_test.cc
           golden_test.cc
           model_test.cc tuning_test.cc)
target_link_libraries(model_test PRIVATE baton_test_models nlohmann_json::nlohmann_json)
baton_test_uses_torch(model_test)
set_tests_properties(model_test PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1)

baton_test_binary(model_logits_probe logits_probe.cc)
target_link_libraries(model_logits_probe PRIVATE baton_model)
baton_test_uses_torch(model_logits_probe)
baton_pytest(model_transformers_test ${CMAKE_CURRENT_SOURCE_DIR}/test_transformers.py)
set_tests_properties(model_transformers_test PROPERTIES
                     ENVIRONMENT BATON_PROBE=$<TARGET_FILE:model_logits_probe>)
