// HDF5 files in which every byte that is read has a checksum: Fletcher32 for the data, and HDF5's
// own for the metadata. File locking is disabled, since it fails on NFS and Lustre.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace HighFive {
class File;
}

namespace baton {

// The file can be opened, but is truncated, corrupt or inconsistent.
class DamagedFileError : public UserError {
  using UserError::UserError;
};

// The element type of an array. h5py reads bf16 as float32.
enum class FloatType { kFp64, kFp32, kFp16, kBf16 };

// A destination for root attributes and datasets. A '/' in an array's `name` separates groups.
class Hdf5Sink {
 public:
  virtual ~Hdf5Sink() = default;
  virtual void WriteAttribute(const std::string& name, int64_t value) = 0;
  virtual void WriteText(const std::string& name, const std::string& text) = 0;
  // Like WriteText(), with the deflate filter, which every HDF5 reader decodes by itself.
  virtual void WriteCompressedText(const std::string& name, const std::string& text) = 0;
  // `data` is contiguous.
  virtual void WriteArray(const std::string& name, std::span<const int64_t> shape, const void* data,
                          FloatType type) = 0;
};

// Writes a temporary file, which Commit() renames to `path`. The same calls produce the same bytes.
// HDF5 is not thread-safe, so only one thread at a time may have a writer or a reader.
class Hdf5Writer : public Hdf5Sink {
 public:
  // `on_array_written` is called after each WriteArray().
  explicit Hdf5Writer(
      const std::filesystem::path& path, std::function<void()> on_array_written = [] {});
  ~Hdf5Writer() override;

  void WriteAttribute(const std::string& name, int64_t value) override;
  void WriteText(const std::string& name, const std::string& text) override;
  void WriteCompressedText(const std::string& name, const std::string& text) override;
  void WriteArray(const std::string& name, std::span<const int64_t> shape, const void* data,
                  FloatType type) override;
  void Commit();

 private:
  struct OpenState;
  // Runs `operation` unless a write has failed, and throws a UserError for any failure so far.
  void RunWrite(const std::function<void()>& operation);

  std::string path_;
  std::function<void()> on_array_written_;
  AtomicFile target_;
  std::unique_ptr<OpenState> state_;
};

// Copies its input into memory, to be written later.
class Hdf5Buffer : public Hdf5Sink {
 public:
  void WriteAttribute(const std::string& name, int64_t value) override;
  void WriteText(const std::string& name, const std::string& text) override;
  void WriteCompressedText(const std::string& name, const std::string& text) override;
  void WriteArray(const std::string& name, std::span<const int64_t> shape, const void* data,
                  FloatType type) override;

  // Repeats all writes on `sink`, and frees each copy once it is written.
  void FlushTo(Hdf5Sink& sink);

 private:
  std::vector<std::function<void(Hdf5Sink&)>> pending_writes_;
};

struct Hdf5DatasetInfo {
  std::string name;
  std::string type;  // "text", "fp64", "fp32", "fp16" or "bf16".
  std::vector<size_t> shape;
  int64_t size_bytes = 0;

  // Returns the type in which an array is read without conversion.
  FloatType GetFloatType() const;
};

// Methods throw DamagedFileError for a missing object or a checksum mismatch.
class Hdf5Reader {
 public:
  explicit Hdf5Reader(const std::filesystem::path& path);
  ~Hdf5Reader();

  bool Contains(const std::string& name) const;
  int64_t ReadAttribute(const std::string& name) const;
  std::string ReadText(const std::string& name) const;
  // Reads into `data`, converting to `type`. The dataset must have `shape`.
  void ReadArray(const std::string& name, std::span<const int64_t> shape, void* data,
                 FloatType type) const;
  Hdf5DatasetInfo DescribeDataset(const std::string& name) const;
  // Lists the datasets of all groups.
  std::vector<Hdf5DatasetInfo> ListDatasets() const;
  // The same datasets, in the order in which Hdf5Writer wrote them.
  std::vector<Hdf5DatasetInfo> ListDatasetsInWriteOrder() const;
  // Reads every dataset, which verifies its checksum.
  void VerifyChecksums() const;

  const std::string& path() const { return path_; }
  int64_t size_bytes() const { return size_bytes_; }

 private:
  std::string path_;
  int64_t size_bytes_ = 0;
  std::unique_ptr<HighFive::File> file_;
};

std::string GetHdf5Version();

}  // namespace baton
