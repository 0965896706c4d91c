cmake_minimum_required(VERSION 4.4)
project(OwnMemory LANGUAGES CXX)

find_package(Baton REQUIRED)
add_executable(own-baton main.cc)
target_link_libraries(own-baton PRIVATE Baton::baton)

find_package(GTest REQUIRED)
add_executable(leaky_rmt_test leaky_rmt_test.cc)
target_link_libraries(leaky_rmt_test PRIVATE Baton::memory_test)
