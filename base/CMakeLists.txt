# Utilities for every layer that need no LibTorch: errors, logging, files, strings, digests, random
# numbers, timers and JSON.

baton_library(baton_base *.cc)
target_link_libraries(baton_base PUBLIC glog::glog Threads::Threads PRIVATE OpenSSL::Crypto)
