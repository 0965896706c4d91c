// torch.save writes a zip archive with one top-level directory. In it, data.pkl describes each
// tensor as a view of a storage, and data/KEY holds that storage's bytes.
#include <zip.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "model/formats/pickle.h"
#include "model/formats/readers.h"
#include "model/formats/tensor_view.h"

namespace baton {
namespace {

using Kind = PickleValue::Kind;

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
constexpr size_t kMaxNameBytes = 1024;

class ZipArchive : public std::enable_shared_from_this<ZipArchive> {
 public:
  explicit ZipArchive(const std::filesystem::path& path)
      : zip_(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard),
        remaining_bytes_(std::filesystem::file_size(path)) {
    const char* first_entry_name = zip_ ? zip_get_name(zip_.get(), 0, 0) : nullptr;
    if (first_entry_name == nullptr)
      throw UserError("its zip archive is cut short or damaged; fetch it again");
    directory_ = first_entry_name;
    directory_.erase(directory_.find('/') + 1);
  }

  bool HasEntry(const std::string& name) const {
    return zip_name_locate(zip_.get(), (directory_ + name).c_str(), 0) >= 0;
  }

  // The result keeps the archive open.
  Storage OpenEntry(const std::string& name, uint64_t max_bytes = UINT64_MAX) {
    zip_stat_t entry;
    if (zip_stat(zip_.get(), (directory_ + name).c_str(), 0, &entry) != 0) {
      throw UserError("the zip archive lacks {}, which torch.save writes", name);
    }
    if (entry.size > max_bytes) {
      throw UserError("{} is larger than the limit of {} bytes", name, max_bytes);
    }
    if (is_verified_.emplace(entry.index, false).second) {
      if (entry.size > remaining_bytes_) {
        throw UserError("it unpacks to more than its size; use the file as torch.save wrote it");
      }
      remaining_bytes_ -= entry.size;
    }
    const auto read_bytes = [archive = shared_from_this(), entry, name](
                                int64_t offset, std::span<std::byte> destination) {
      if (!archive->TryReadRange(entry, offset, destination))
        throw UserError("{} in the zip archive is damaged; fetch the file again", name);
    };
    return {read_bytes, static_cast<int64_t>(entry.size)};
  }

  std::string ReadTextEntry(const std::string& name) {
    const Storage storage = OpenEntry(name, kMaxHeaderBytes);
    std::string text(storage.size_bytes, '\0');
    storage.read_bytes(0, std::as_writable_bytes(std::span(text)));
    return text;
  }

 private:
  // Reads and discards `size_bytes` bytes. Returns false on an error or at the entry's end.
  static bool TrySkipBytes(zip_file_t* file, int64_t size_bytes) {
    std::vector<std::byte> buffer(std::min<int64_t>(size_bytes, 1 << 20));
    for (; size_bytes > 0; size_bytes -= std::ssize(buffer)) {
      const int64_t chunk_bytes = std::min<int64_t>(size_bytes, std::ssize(buffer));
      if (zip_fread(file, buffer.data(), chunk_bytes) != chunk_bytes) return false;
    }
    return true;
  }

  // Returns false if the entry is damaged. All tensors of a model can be views of one storage, so
  // only the first read of an entry passes over all of it to verify the checksum.
  bool TryReadRange(const zip_stat_t& entry, int64_t offset, std::span<std::byte> destination) {
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
        zip_fopen_index(zip_.get(), entry.index, 0), zip_fclose);
    if (!file) return false;
    bool& is_verified = is_verified_.at(entry.index);
    const bool is_at_offset = is_verified && entry.comp_method == ZIP_CM_STORE
                                  ? zip_fseek(file.get(), offset, SEEK_SET) == 0
                                  : TrySkipBytes(file.get(), offset);
    const int64_t size_bytes = std::ssize(destination);
    if (!is_at_offset || zip_fread(file.get(), destination.data(), size_bytes) != size_bytes)
      return false;
    if (is_verified) return true;
    // Requesting one extra byte reaches the entry's end, where libzip compares the checksum.
    std::byte extra_byte{};
    is_verified =
        TrySkipBytes(file.get(), static_cast<int64_t>(entry.size) - offset - size_bytes) &&
        zip_fread(file.get(), &extra_byte, 1) == 0;
    return is_verified;
  }

  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_;
  uint64_t remaining_bytes_;  // Limits the total of decompressed bytes to the file's size.
  std::string directory_;
  std::map<zip_uint64_t, bool> is_verified_;  // By the index of each opened entry.
};

bool IsKnownGlobal(std::string_view name) {
  return name == kRebuildTensor || name == kRebuildParameter || FindDtype(name).has_value();
}

bool IsCallOf(const PickleValue& value, std::string_view function) {
  return value.kind == Kind::kCall && value.GetItem(0).text == function;
}

const std::string& GetValidatedName(const PickleValue& value) {
  if (value.ExpectKind(Kind::kText).text.size() > kMaxNameBytes) {
    throw UserError("a name is longer than the limit of {} bytes", kMaxNameBytes);
  }
  return value.text;
}

std::vector<int64_t> ParseIntegerTuple(const PickleValue& tuple) {
  std::vector<int64_t> integers;
  for (const PickleValue* item : tuple.ExpectKind(Kind::kSequence).items) {
    integers.push_back(item->ExpectKind(Kind::kInteger).integer);
  }
  return integers;
}

// The arguments are (storage, offset, shape, strides, requires_grad, hooks[, flags]), and the
// storage's id is ("storage", class, key, device, element count).
LazyTensor RebuildTensor(const PickleValue& arguments, ZipArchive& archive) {
  if (arguments.items.size() > 6 && !arguments.GetItem(6).items.empty()) {
    throw UserError("it is a lazily negated view; clone it before saving");
  }
  const PickleValue& storage_id = arguments.GetItem(0).ExpectKind(Kind::kPersistent).GetItem(0);
  const std::optional<DtypeInfo> dtype_info =
      FindDtype(storage_id.GetItem(1).ExpectKind(Kind::kGlobal).text);
  const Storage storage = archive.OpenEntry("data/" + GetValidatedName(storage_id.GetItem(2)));
  if (!dtype_info || storage.size_bytes / dtype_info->element_bytes !=
                         storage_id.GetItem(4).ExpectKind(Kind::kInteger).integer) {
    throw UserError("its storage doesn't have the type and size that the pickle gives");
  }
  return MakeTensorView(
      storage, *dtype_info, arguments.GetItem(1).ExpectKind(Kind::kInteger).integer,
      ParseIntegerTuple(arguments.GetItem(2)), ParseIntegerTuple(arguments.GetItem(3)));
}

const PickleValue& FindStateDict(const Pickle& pickle) {
  const PickleValue& root = pickle.root();
  if (root.kind != Kind::kDict) throw UserError("it holds no state dict; save model.state_dict()");
  for (const std::string_view key : {"model_state_dict", "state_dict"}) {
    for (size_t i = 0; i < root.items.size(); i += 2) {
      if (root.GetItem(i).text == key && root.GetItem(i + 1).kind == Kind::kDict)
        return root.GetItem(i + 1);
    }
  }
  return root;
}

}  // namespace

LazyStateDict OpenTorchSave(const std::filesystem::path& path) {
  const auto archive = std::make_shared<ZipArchive>(path);
  if (archive->HasEntry("byteorder") && archive->ReadTextEntry("byteorder") != "little") {
    throw UserError("it was saved on a big-endian machine; save it as safetensors");
  }
  const std::string pickle_bytes = archive->ReadTextEntry("data.pkl");
  const Pickle pickle(pickle_bytes, IsKnownGlobal);
  const PickleValue& entries = FindStateDict(pickle);
  LazyStateDict state_dict;
  for (size_t i = 0; i < entries.items.size(); i += 2) {
    const PickleValue* value = &entries.GetItem(i + 1);
    if (IsCallOf(*value, kRebuildParameter)) value = &value->GetItem(1).GetItem(0);
    if (!IsCallOf(*value, kRebuildTensor)) continue;
    const std::string& name = GetValidatedName(entries.GetItem(i));
    try {
      state_dict.insert_or_assign(name, RebuildTensor(value->GetItem(1), *archive));
    } catch (const UserError& error) {
      throw UserError("tensor {}: {}", name, error.what());
    }
  }
  if (state_dict.empty()) {
    throw UserError("it has no tensors at its top level, or under model_state_dict or state_dict");
  }
  return state_dict;
}

}  // namespace baton
