// Finds a pretrained model's files: in a local directory, or on the Hugging Face hub through the
// cache that Python's libraries use. Honours HF_ENDPOINT, HF_HUB_CACHE, HF_HOME, HF_HUB_OFFLINE
// and HF_TOKEN. Several processes may request one model concurrently: each file is downloaded once.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

enum class ModelFiles {
  kConfigAndTokenizer,  // config.json, and any tokenizer and generation config files.
  kChatTemplate,        // Those, and chat_template.jinja even if that alone needs a request.
  kAll,                 // The first kind and the weights, as safetensors if the model has them.
};

// Called repeatedly during a download, and last with done_bytes == total_bytes.
using DownloadProgress =
    std::function<void(std::string_view file, int64_t done_bytes, int64_t total_bytes)>;

// Returns the directory with the files of the model `name`. An existing directory is returned
// without checks; any other name must be a hub name such as "openai-community/gpt2". If the cache
// has `requested_files`, no request is sent. Otherwise they are downloaded, verified and cached.
std::filesystem::path FindModel(const std::string& name, ModelFiles requested_files,
                                const DownloadProgress& progress = {});

// Like FindModel() with ModelFiles::kAll for a hub name, but also verifies each cached file's hash.
// A corrupt file that Baton downloaded is downloaded again. If another program cached it, or when
// offline, the file is kept and a UserError is thrown.
std::filesystem::path FetchModel(const std::string& name, const DownloadProgress& progress);

// Like FetchModel() for the dataset "owner/name". `filter_files` receives the sorted paths of all
// its files, and erases those that are not to be fetched.
std::filesystem::path FetchDataset(
    const std::string& name, const std::function<void(std::vector<std::string>&)>& filter_files,
    const DownloadProgress& progress);

}  // namespace baton
