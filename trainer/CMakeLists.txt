# The sources without tensors form their own library, which compiles without LibTorch's headers.
file(GLOB core_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     config/*.cc plan/*.cc report/*.cc sweep/*.cc ui/*.cc)
list(REMOVE_ITEM core_sources
  plan/footprint.cc
  report/attention_maps.cc report/memory_trace.cc report/report.cc report/run_report.cc
  report/comparison.cc report/run_trials.cc report/sample_section.cc
  sweep/data_check.cc sweep/study_files.cc sweep/study_reader.cc sweep/sweep.cc
  sweep/trial_evaluation.cc sweep/trial_runner.cc
  sweep/evaluation_check.cc sweep/evaluation_queue.cc sweep/sweep_evaluation.cc
  sweep/trial_setups.cc)
list(APPEND core_sources
  eval/eval_options.cc
  commands/fetch.cc commands/inspect.cc
  eval/eval_cache.cc eval/eval_length.cc eval/nucleus_sampling.cc eval/predictions.cc
  eval/file_entries.cc eval/group_table.cc eval/per_sample.cc eval/sample_details.cc
  eval/sample_result.cc eval/score.cc eval/score_groups.cc eval/score_table.cc eval/scores.cc
  optim/learning_rate_schedule.cc
  setup/curriculum.cc setup/rank_check.cc
  step/segment_bucketing.cc step/workload.cc
  store/checkpoint_file.cc store/checkpoint_writer.cc store/hdf5.cc store/hdf5_driver.cc
  store/metrics_file.cc store/resume.cc store/run_copy.cc store/run_directory.cc store/run_lock.cc
  store/run_status.cc store/stop_listener.cc store/tensorboard_writer.cc)

baton_library(baton_trainer_core ${core_sources} EXCLUDE report/page_assets.cc report/svg_renderer.cc)
baton_add_plotting(baton_trainer_core)
target_link_libraries(baton_trainer_core
  PUBLIC baton_data baton_dist nlohmann_json::nlohmann_json
  PRIVATE Crc32c::crc32c HighFive::HighFive PkgConfig::simdjson yaml-cpp::yaml-cpp
  INTERFACE $<LINK_ONLY:baton_model>)

baton_library(baton_trainer *.cc */*.cc EXCLUDE ${core_sources})
target_link_libraries(baton_trainer PUBLIC baton_model baton_trainer_core)
baton_uses_torch(baton_trainer)
