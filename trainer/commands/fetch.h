// `baton fetch`: downloads a model or data set from the Hugging Face hub into the cache, for later
// use on hosts without a network.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace baton {

struct FetchRequest {
  // A model's hub name, "datasets/owner/name", or one of "babilong", "babilong-1k" and "pg19".
  std::string name;
  // Filters for a data set's files. A file must match each filter that is not empty.
  std::string tasks, lengths;
  std::vector<std::string> patterns;
};

// Returns the directory in the cache that contains the files.
std::filesystem::path FetchFromHub(const FetchRequest& request);

}  // namespace baton
