baton_test(data_test mix_test.cc options_test.cc babi/babilong_file_test.cc babi/stories_test.cc
           corpus/corpus_test.cc formats/csv_test.cc scoring/question_test.cc tasks/tasks_test.cc
           tasks/records_golden_test.cc tasks/records_test.cc
           tokenizer/pipelines_test.cc tokenizer/tokenizer_test.cc)
target_sources(data_test PRIVATE corpus/joined_corpus_test.cc corpus/text_task_test.cc
               shards/shards_test.cc)
# These need no LibTorch, which linking baton_model would load.
target_sources(data_test PRIVATE ../../model/formats/json_file.cc
               ../../model/io/pretrained_tokenizer.cc ../../model/io/tokenizer_classes.cc)
target_sources(data_test PRIVATE formats/data_path_test.cc formats/file_parts_test.cc)
target_sources(data_test PRIVATE chat/chat_format_test.cc chat/recognition_test.cc)
target_sources(data_test PRIVATE needles/needle_tasks_test.cc scoring/text_metrics_test.cc)
target_link_libraries(data_test PRIVATE baton_data nlohmann_json::nlohmann_json)
