#include "trainer/store/hdf5.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <format>
#include <highfive/highfive.hpp>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "base/logging.h"
#include "trainer/store/hdf5_driver.h"

namespace baton {
namespace {

namespace h5 = HighFive;

constexpr hsize_t kChunkElements = 1 << 18;
constexpr int kMaxDepth = 8;
constexpr int64_t kMaxObjects = 100'000;
constexpr unsigned kDeflateLevel = 6;
// The file's size does not bound that of a compressed text. The largest tokenizers have 35 MB.
constexpr int64_t kMaxCompressedTextBytes = 256 << 20;

// Adapts an H5Pset function that HighFive does not wrap to HighFive's property interface.
struct Property {
  herr_t (*set)(hid_t);
  void apply(hid_t property_list) const {
    const herr_t status = set(property_list);
    CHECK_GE(status, 0) << "HDF5 rejected a property of list " << property_list;
  }
};

constexpr Property kNoTimestamps{
    [](hid_t property_list) { return H5Pset_obj_track_times(property_list, false); }};

h5::FileAccessProps MakeAccessProperties() {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // Errors become exceptions, not printed stacks.
  h5::FileAccessProps access;
  access.add(Property{
      [](hid_t property_list) { return H5Pset_file_locking(property_list, false, true); }});
  return access;
}

// HighFive has no 16-bit floating-point types.
struct FloatDataType : h5::DataType {
  explicit FloatDataType(FloatType type) {
    const std::map<FloatType, hid_t> type_ids = {{FloatType::kFp64, H5T_NATIVE_DOUBLE},
                                                 {FloatType::kFp32, H5T_NATIVE_FLOAT},
                                                 {FloatType::kFp16, H5T_IEEE_F16LE},
                                                 {FloatType::kBf16, H5T_FLOAT_BFLOAT16LE}};
    _hid = H5Tcopy(type_ids.at(type));
  }
};

// Returns `operation()`, and converts HDF5's errors into DamagedFileError.
template <typename Call>
auto RunRead(const std::string& path, const Call& operation) try {
  errno = 0;
  return operation();
} catch (const h5::Exception& error) {
  // These errors can be transient. Treating the file as damaged would discard the latest steps.
  if (const int error_number = errno; error_number == EIO || error_number == ESTALE ||
                                      error_number == ETIMEDOUT || error_number == ENOTCONN ||
                                      error_number == ESHUTDOWN) {
    throw UserError("cannot read {}: {}; try again, or move the file away if the error persists",
                    path, std::strerror(error_number));
  }
  throw DamagedFileError("{} is damaged, or no checkpoint: {}", path, error.what());
}

void WriteDataset(h5::File& file, const std::string& name, const std::vector<size_t>& shape,
                  const h5::DataType& type, const void* data, bool is_compressed = false) {
  // Use equal chunks of complete rows, since HDF5 stores a partial last chunk at full size.
  std::vector<hsize_t> chunk_shape(shape.begin(), shape.end());
  const hsize_t element_count =
      std::reduce(chunk_shape.begin(), chunk_shape.end(), hsize_t{1}, std::multiplies());
  const hsize_t chunk_count = (element_count + kChunkElements - 1) / kChunkElements;
  chunk_shape[0] = (chunk_shape[0] + chunk_count - 1) / chunk_count;

  h5::DataSetCreateProps creation_properties;
  creation_properties.add(h5::Chunking(chunk_shape));
  if (is_compressed) creation_properties.add(h5::Deflate(kDeflateLevel));
  creation_properties.add(Property{H5Pset_fletcher32});  // Last, so it covers the stored bytes.
  creation_properties.add(kNoTimestamps);
  h5::DataSet dataset = file.createDataSet(name, h5::DataSpace(shape), type, creation_properties);
  dataset.write_raw(static_cast<const char*>(data), type);
}

void WriteTextDataset(h5::File& file, const std::string& name, const std::string& text,
                      bool is_compressed) {
  const h5::FixedLengthStringType type(text.size(), h5::StringPadding::NullPadded,
                                       h5::CharacterSet::Utf8);
  WriteDataset(file, name, {1}, type, text.data(), is_compressed);
}

bool IsCompressed(const h5::DataSet& dataset) {
  return H5Pget_filter_by_id2(dataset.getCreatePropertyList().getId(), H5Z_FILTER_DEFLATE, nullptr,
                              nullptr, nullptr, 0, nullptr, nullptr) >= 0;
}

// Throws for links and types that Baton never writes, and for a dataset larger than `file_bytes`,
// unless that is a compressed text.
Hdf5DatasetInfo GetDatasetInfo(const h5::File& file, const std::string& name, int64_t file_bytes) {
  if (file.getLinkType(name) != h5::LinkType::Hard) throw h5::Exception(name + " is a link");
  const h5::DataSet dataset = file.getDataSet(name);
  const h5::DataType type = dataset.getDataType();
  Hdf5DatasetInfo entry{name,
                        type.isFixedLenStr() ? "text" : std::format("fp{}", 8 * type.getSize()),
                        dataset.getDimensions()};
  if (!type.isFixedLenStr() && type.getClass() != h5::DataTypeClass::Float) {
    throw h5::Exception(name + " is neither numbers nor a string of fixed length");
  }
  if (type == FloatDataType(FloatType::kBf16)) entry.type = "bf16";
  const double size_bytes = std::accumulate(entry.shape.begin(), entry.shape.end(),
                                            1.0 * type.getSize(), std::multiplies<double>());
  if (size_bytes > file_bytes &&
      (!type.isFixedLenStr() || size_bytes > kMaxCompressedTextBytes || !IsCompressed(dataset)))
    throw h5::Exception(name + " claims to be larger than the file");
  entry.size_bytes = static_cast<int64_t>(size_bytes);
  return entry;
}

// Appends the paths of all datasets under `group` to `names`. The limits on `depth` and
// `object_count` end cycles of hard links.
void FindDatasets(const h5::Group& group, const std::string& prefix, int depth,
                  int64_t& object_count, std::vector<std::string>& names) {
  object_count += static_cast<int64_t>(group.getNumberObjects());
  if (depth > kMaxDepth || object_count > kMaxObjects) {
    throw h5::Exception(
        std::format("it is past the limits of {} levels and {} objects", kMaxDepth, kMaxObjects));
  }
  for (const std::string& name : group.listObjectNames()) {
    if (group.getLinkType(name) == h5::LinkType::Hard &&
        group.getObjectType(name) == h5::ObjectType::Group) {
      FindDatasets(group.getGroup(name), prefix + name + "/", depth + 1, object_count, names);
    } else {
      names.push_back(prefix + name);
    }
  }
}

}  // namespace

// Members are destroyed in reverse order, so HDF5 closes `file` before `stream` is closed.
struct Hdf5Writer::OpenState {
  explicit OpenState(const std::filesystem::path& path)
      : stream(std::fopen(path.c_str(), "w+e"), std::fclose),
        latch{stream ? fileno(stream.get()) : -1, stream ? 0 : errno} {}

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream;
  ErrorLatchingFile latch;
  std::optional<h5::File> file;
};

void Hdf5Writer::RunWrite(const std::function<void()>& operation) {
  try {
    if (state_->latch.first_errno == 0) operation();
  } catch (const h5::Exception& error) {
    if (state_->latch.first_errno == 0) throw UserError("cannot write {}: {}", path_, error.what());
  }
  if (state_->latch.first_errno != 0)
    throw UserError("cannot write {}: {}", path_, std::strerror(state_->latch.first_errno));
}

Hdf5Writer::Hdf5Writer(const std::filesystem::path& path, std::function<void()> on_array_written)
    : path_(path),
      on_array_written_(std::move(on_array_written)),
      target_(path),
      state_(std::make_unique<OpenState>(target_.temporary_path())) {
  RunWrite([&] {
    h5::FileAccessProps access = MakeAccessProperties();
    SetErrorLatchingDriver(access.getId(), &state_->latch);
    // The oldest file format in which all metadata, including chunk indices, has checksums.
    access.add(h5::FileVersionBounds(H5F_LIBVER_V110, H5F_LIBVER_V110));
    // Leaves no gaps for later chunks to fill, so that chunk addresses give the order of the
    // writes.
    access.add(Property{[](hid_t list) { return H5Pset_small_data_block_size(list, 0); }});
    h5::FileCreateProps creation_properties;
    creation_properties.add(kNoTimestamps);
    state_->file.emplace(target_.temporary_path(), h5::File::Truncate, creation_properties, access);
  });
}

Hdf5Writer::~Hdf5Writer() = default;

void Hdf5Writer::WriteAttribute(const std::string& name, int64_t value) {
  RunWrite([&] { state_->file->createAttribute(name, value); });
}

void Hdf5Writer::WriteText(const std::string& name, const std::string& text) {
  RunWrite([&] { WriteTextDataset(*state_->file, name, text, /*is_compressed=*/false); });
}

void Hdf5Writer::WriteCompressedText(const std::string& name, const std::string& text) {
  RunWrite([&] { WriteTextDataset(*state_->file, name, text, /*is_compressed=*/true); });
}

void Hdf5Writer::WriteArray(const std::string& name, std::span<const int64_t> shape,
                            const void* data, FloatType type) {
  RunWrite([&] {
    h5::GroupCreateProps creation_properties;
    creation_properties.add(kNoTimestamps);
    for (size_t end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
      if (!state_->file->exist(name.substr(0, end)))
        state_->file->createGroup(name.substr(0, end), creation_properties);
    }
    WriteDataset(*state_->file, name, {shape.begin(), shape.end()}, FloatDataType(type), data);
  });
  on_array_written_();
}

void Hdf5Writer::Commit() {
  RunWrite([&] { state_->file.reset(); });
  // NFS may report a failed write only on close.
  RunWrite([&] {
    if (std::fclose(state_->stream.release()) != 0) state_->latch.first_errno = errno;
  });
  target_.Commit();
}

void Hdf5Buffer::WriteAttribute(const std::string& name, int64_t value) {
  pending_writes_.emplace_back([=](Hdf5Sink& sink) { sink.WriteAttribute(name, value); });
}

void Hdf5Buffer::WriteText(const std::string& name, const std::string& text) {
  pending_writes_.emplace_back([=](Hdf5Sink& sink) { sink.WriteText(name, text); });
}

void Hdf5Buffer::WriteCompressedText(const std::string& name, const std::string& text) {
  pending_writes_.emplace_back([=](Hdf5Sink& sink) { sink.WriteCompressedText(name, text); });
}

void Hdf5Buffer::WriteArray(const std::string& name, std::span<const int64_t> shape,
                            const void* data, FloatType type) {
  const int64_t element_bytes = type == FloatType::kFp64 ? 8 : type == FloatType::kFp32 ? 4 : 2;
  const int64_t size_bytes =
      std::reduce(shape.begin(), shape.end(), element_bytes, std::multiplies());
  pending_writes_.emplace_back(
      [name, type, sizes = std::vector(shape.begin(), shape.end()),
       copy = std::string(static_cast<const char*>(data), size_bytes)](Hdf5Sink& sink) {
        sink.WriteArray(name, sizes, copy.data(), type);
      });
}

void Hdf5Buffer::FlushTo(Hdf5Sink& sink) {
  for (auto& operation : std::exchange(pending_writes_, {})) std::exchange(operation, {})(sink);
}

FloatType Hdf5DatasetInfo::GetFloatType() const {
  if (type == "bf16") return FloatType::kBf16;
  if (type == "fp16") return FloatType::kFp16;
  return type == "fp64" ? FloatType::kFp64 : FloatType::kFp32;
}

Hdf5Reader::Hdf5Reader(const std::filesystem::path& path) : path_(path) {
  OpenFile(path);  // Reports a missing or unreadable file as a UserError, not as damage.
  file_ = RunRead(path_, [&] {
    return std::make_unique<h5::File>(path_, h5::File::ReadOnly, MakeAccessProperties());
  });
  size_bytes_ = static_cast<int64_t>(std::filesystem::file_size(path));
}

Hdf5Reader::~Hdf5Reader() = default;

bool Hdf5Reader::Contains(const std::string& name) const {
  return RunRead(path_, [&] { return file_->exist(name); });
}

int64_t Hdf5Reader::ReadAttribute(const std::string& name) const {
  return RunRead(path_, [&] { return file_->getAttribute(name).read<int64_t>(); });
}

std::string Hdf5Reader::ReadText(const std::string& name) const {
  return RunRead(path_, [&] {
    std::string text(GetDatasetInfo(*file_, name, size_bytes_).size_bytes, '\0');
    const h5::DataSet dataset = file_->getDataSet(name);
    dataset.read_raw(text.data(), dataset.getDataType());
    return text;
  });
}

void Hdf5Reader::ReadArray(const std::string& name, std::span<const int64_t> shape, void* data,
                           FloatType type) const {
  RunRead(path_, [&] {
    const h5::DataSet dataset = file_->getDataSet(name);
    if (!std::ranges::equal(GetDatasetInfo(*file_, name, size_bytes_).shape, shape)) {
      throw DamagedFileError("{} is damaged: {} has the wrong shape", path_, name);
    }
    dataset.read_raw(static_cast<char*>(data), FloatDataType(type));
  });
}

Hdf5DatasetInfo Hdf5Reader::DescribeDataset(const std::string& name) const {
  return RunRead(path_, [&] { return GetDatasetInfo(*file_, name, size_bytes_); });
}

std::vector<Hdf5DatasetInfo> Hdf5Reader::ListDatasets() const {
  return RunRead(path_, [&] {
    std::vector<std::string> names;
    int64_t object_count = 0;
    FindDatasets(file_->getGroup("/"), "", 0, object_count, names);
    std::vector<Hdf5DatasetInfo> entries;
    entries.reserve(names.size());
    for (const std::string& name : names)
      entries.push_back(GetDatasetInfo(*file_, name, size_bytes_));
    return entries;
  });
}

std::vector<Hdf5DatasetInfo> Hdf5Reader::ListDatasetsInWriteOrder() const {
  std::vector<Hdf5DatasetInfo> entries = ListDatasets();
  std::map<std::string, haddr_t> addresses;
  for (const Hdf5DatasetInfo& entry : entries) {
    const h5::DataSet dataset = RunRead(path_, [&] { return file_->getDataSet(entry.name); });
    // A dataset that another program wrote without chunks keeps address 0.
    H5Dget_chunk_info(dataset.getId(), H5S_ALL, 0, nullptr, nullptr, &addresses[entry.name],
                      nullptr);
  }
  std::ranges::stable_sort(entries, {},
                           [&](const Hdf5DatasetInfo& entry) { return addresses.at(entry.name); });
  return entries;
}

void Hdf5Reader::VerifyChecksums() const {
  for (const Hdf5DatasetInfo& entry : ListDatasets()) ReadText(entry.name);
}

std::string GetHdf5Version() { return H5_VERSION; }

}  // namespace baton
