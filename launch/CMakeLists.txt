find_package(CLI11 REQUIRED)

baton_library(baton_launch cli/*.cc EXCLUDE cli/main.cc)
target_compile_definitions(baton_launch PRIVATE BATON_VERSION="${PROJECT_VERSION}" CLI11_COMPILE)
target_link_libraries(baton_launch PUBLIC baton_trainer_core PRIVATE $<BUILD_INTERFACE:CLI11::CLI11> torch
                      INTERFACE baton_trainer)
set_target_properties(baton_launch PROPERTIES EXPORT_NAME baton)

add_executable(baton cli/main.cc)
target_link_libraries(baton PRIVATE baton_launch)
