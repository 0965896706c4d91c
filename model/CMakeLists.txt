# Configs, weight files and the hub, without LibTorch.
set(torch_free_sources architecture.cc io/exported_config.cc io/exported_tokenizer.cc
                       io/pretrained_tokenizer.cc io/remote_code.cc io/tokenizer_classes.cc)
baton_library(baton_model_files ${torch_free_sources} backbones/*.cc formats/*.cc hub/*.cc)
target_link_libraries(baton_model_files PUBLIC baton_base
                      PRIVATE CURL::libcurl PkgConfig::libzip nlohmann_json::nlohmann_json)

baton_library(baton_model *.cc attention/*.cc composition/*.cc hooks/*.cc io/*.cc memories/*.cc
              tuning/*.cc wavefront/*.cc EXCLUDE ${torch_free_sources})
target_link_libraries(baton_model PUBLIC baton_kernels baton_model_files
                      PRIVATE nlohmann_json::nlohmann_json)
baton_uses_torch(baton_model)
