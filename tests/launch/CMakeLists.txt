include(../support/mpi.cmake)

baton_pytest(launch_scripts_test ${CMAKE_CURRENT_SOURCE_DIR}/test_scripts.py)
baton_pytest(launch_layout_test ${CMAKE_CURRENT_SOURCE_DIR}/test_layout.py)

add_test(NAME launch_report_browser_test COMMAND ${PROJECT_SOURCE_DIR}/tests/support/browser_pytest
                                                 ${CMAKE_CURRENT_SOURCE_DIR}/test_report_browser.py)
set_tests_properties(launch_report_browser_test PROPERTIES SKIP_RETURN_CODE 77
                     ENVIRONMENT BATON=$<TARGET_FILE:baton>)
baton_allow_mpirun(launch_report_browser_test)

add_library(faulty_disk MODULE faulty_disk.cc)
set_target_properties(faulty_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

# baton_launch_test(NAME TOPIC [PYTEST_OPTION...]): runs test_TOPIC.py on the built program.
function(baton_launch_test name topic)
  baton_pytest(${name} ${CMAKE_CURRENT_SOURCE_DIR}/test_${topic}.py ${ARGN})
  baton_allow_mpirun(${name})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT
               BATON=$<TARGET_FILE:baton> BATON_MPIRUN=${MPIEXEC_EXECUTABLE})
endfunction()

# The manual's test has three parts, so that each stays within the timeout.
set(first_pages "data.md or evaluation.md or export.md")
set(second_pages "README.md or accuracy.md or memories.md or speed.md")
baton_launch_test(launch_manual_test manual -k "${first_pages}")
baton_launch_test(launch_manual_test_shard1 manual -k "${second_pages}")
baton_launch_test(launch_manual_test_shard2 manual -k "not (${first_pages} or ${second_pages})")
foreach(topic ask branch by_segment chats cluster compare configs defaults drill evaluate export
        export_formats files gpu halving logging memories per_sample plan pretrained records released
        remote_code report resume scores sharding study_tables sweep sweep_evaluations sweep_results
        sweep_sharing train usage_errors user_data weight_files)
  baton_launch_test(launch_${topic}_test ${topic})
endforeach()
set_property(TEST launch_gpu_test launch_plan_test launch_sharding_test launch_train_test
             PROPERTY LABELS gpu)
