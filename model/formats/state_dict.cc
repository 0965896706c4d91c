#include "model/formats/state_dict.h"

#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"
#include "model/formats/header_json.h"
#include "model/formats/readers.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// `magic` is the first bytes of the file.
LazyStateDict OpenDetectedFormat(const fs::path& path, std::string_view magic) {
  // A pickled integer that every file of PyTorch's legacy format begins with.
  constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  if (magic.starts_with("PK\x03\x04")) return OpenTorchSave(path);
  if (magic.starts_with("version https://git-lfs")) {
    throw UserError(
        "it is a Git LFS pointer, not the weights; run `git lfs pull` in its directory");
  }
  if (magic.find(kLegacyMagic) != std::string_view::npos) {
    throw UserError(
        "it is in the format that torch.save used before PyTorch 1.6; load it in Python and save "
        "it again");
  }
  if (magic.size() > 8 && magic[8] == '{') return OpenSafetensors(path);
  throw UserError("it is neither a safetensors file nor a torch.save file");
}

// Returns `operation()`, and adds `path` to the message of its UserError.
template <typename Call>
auto RunRead(const fs::path& path, const Call& operation) try {
  return operation();
} catch (const UserError& error) {
  throw UserError("cannot read {}: {}", path.string(), error.what());
}

LazyStateDict OpenWeightFile(const fs::path& path) {
  std::string magic(32, '\0');
  magic.resize(OpenFile(path).read(magic.data(), std::ssize(magic)).gcount());
  LazyStateDict state_dict = RunRead(path, [&] {
    if (!fs::is_regular_file(path)) throw UserError("it isn't a regular file");
    return OpenDetectedFormat(path, magic);
  });
  for (auto& [name, tensor] : state_dict)
    tensor.read_data = [path, read_data = tensor.read_data] { return RunRead(path, read_data); };
  return state_dict;
}

LazyStateDict OpenIndexedWeightFiles(const fs::path& index_path) {
  LazyStateDict state_dict;
  for (const auto& [file, names] : ReadWeightIndex(index_path)) {
    LazyStateDict file_tensors = OpenWeightFile(index_path.parent_path() / file);
    for (const std::string& name : names) {
      if (!state_dict.insert(file_tensors.extract(name)).inserted) {
        throw UserError("{} puts {} in {}, which lacks it", index_path.string(), name, file);
      }
    }
  }
  return state_dict;
}

fs::path FindWeightFile(const fs::path& directory) {
  RejectPeftAdapter(directory);
  std::error_code ignored_error;
  for (const std::string_view name : kWeightFileNames) {
    if (fs::exists(directory / name, ignored_error)) return directory / name;
  }
  throw UserError("{} has no weights: none of {}", directory.string(),
                  JoinStrings(kWeightFileNames, ", "));
}

}  // namespace

void RejectPeftAdapter(const fs::path& directory) {
  std::error_code ignored_error;
  if (!fs::exists(directory / kPeftConfigFile, ignored_error)) return;
  throw UserError(
      "{} holds a PEFT adapter ({}), not a whole model; convert it with `baton import`, or merge "
      "it with PEFT's merge_and_unload() and save the result to a new directory",
      directory.string(), kPeftConfigFile);
}

LazyStateDict OpenStateDict(const fs::path& path) {
  std::error_code ignored_error;
  const fs::path file = fs::is_directory(path, ignored_error) ? FindWeightFile(path) : path;
  return file.string().ends_with(kWeightIndexSuffix) ? OpenIndexedWeightFiles(file)
                                                     : OpenWeightFile(file);
}

}  // namespace baton
