include(../support/mpi.cmake)

baton_test(trainer_core_test
  config/config_test.cc config/memory_keys_test.cc eval/answer_test.cc
  optim/learning_rate_schedule_test.cc
  plan/planner_test.cc setup/curriculum_test.cc step/segment_bucketing_test.cc store/checkpoint_writer_test.cc
  store/metrics_file_test.cc sweep/table_test.cc)
target_sources(trainer_core_test PRIVATE eval/score_test.cc)
target_link_libraries(trainer_core_test PRIVATE baton_trainer_core baton_model)

baton_test(trainer_optimizer_test optim/optimizer_test.cc plan/large_models_test.cc)
baton_mpi_test(trainer_ranks_test RANKS 1 2 3 4 LABELS gpu
               SOURCES step/executor_test.cc step/sharded_step_test.cc optim/sharded_optimizer_test.cc
                       step/armt_step_test.cc step/memories_test.cc)
target_link_libraries(trainer_ranks_test PRIVATE baton_memory_test nlohmann_json::nlohmann_json)
foreach(test trainer_optimizer_test trainer_ranks_test)
  target_link_libraries(${test} PRIVATE baton_test_models baton_trainer)
  baton_test_uses_torch(${test})
endforeach()
# Every model variant runs on one rank and, except in the longest tests, on two or three. Ranks that
# share a GPU are slow, so the multi-rank CUDA cases run only a few variants.
set_property(TEST trainer_ranks_test_np2 APPEND PROPERTY ENVIRONMENT
             GTEST_FILTER=*ShardedWeightsOptimizer*:*2_rmt:*a_rmt*:*Captured*2_armt*:*Captured*_xl)
set_property(TEST trainer_ranks_test_np3 APPEND PROPERTY ENVIRONMENT
             GTEST_FILTER=*ShardedWeightsOptimizer*:*Memory.*:*/cpu_*:*Mixed*/cuda_neox_xl-*Captured*armt*:*Captured*_xl:*AndGathered*:*LayerRecomputation*:*ShardedWeightsM*gpt2*:*ShardedWeightsM*_rmt*)
baton_shard_mpi_test(trainer_ranks_test 1 2)
baton_shard_mpi_test(trainer_ranks_test 3 4)
set_property(TEST trainer_ranks_test_np4 APPEND PROPERTY ENVIRONMENT
             GTEST_FILTER=*ShardedWeightsOptimizer*/cpu:*/cpu_gpt2_rmt:*/cpu_llama_rmt*:*Mixed*/cpu_neox_xl-*LayerRecomputation*:*ShardedWeightsM*llama*)
