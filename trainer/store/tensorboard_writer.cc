// An event file is a sequence of TFRecords:
//
//   uint64 length | masked CRC32C of length | Event protobuf | masked CRC32C of the protobuf
//
// The protobufs are encoded here, with the field numbers of TensorBoard's event.proto,
// summary.proto and plugins/hparams/plugin_data.proto.
#include "trainer/store/tensorboard_writer.h"

#include <crc32c/crc32c.h>

#include <bit>
#include <chrono>
#include <format>
#include <utility>
#include <vector>

#include "base/strings.h"

namespace baton {
namespace {

template <typename T>
std::string EncodeLittleEndian(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::string EncodeVarint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field is the varint `field_number << 3 | wire type` and then the value. The wire types are 0
// (varint), 1 (64 bits), 5 (32 bits) and 2 (length-delimited).
std::string EncodeField(int field_number, int64_t value) {
  return EncodeVarint(field_number << 3) + EncodeVarint(value);
}
std::string EncodeField(int field_number, double value) {
  return EncodeVarint(field_number << 3 | 1) + EncodeLittleEndian(value);
}
std::string EncodeField(int field_number, float value) {
  return EncodeVarint(field_number << 3 | 5) + EncodeLittleEndian(value);
}
std::string EncodeField(int field_number, const std::string& bytes) {
  return EncodeVarint(field_number << 3 | 2) + EncodeVarint(bytes.size()) + bytes;
}

// Returns `bytes` followed by their CRC32C, masked as TFRecord specifies.
std::string AppendMaskedCrc(const std::string& bytes) {
  return bytes + EncodeLittleEndian<uint32_t>(std::rotr(crc32c::Crc32c(bytes), 15) + 0xA282EAD8);
}

// The field numbers of Event and of its Summary.
constexpr int kSummary = 5, kValue = 1, kTag = 1;

// Returns the size of the complete records at the start of `file` whose steps are at most
// `max_step`. WriteEvent() puts an event's step after its wall time.
uint64_t MeasureEventsUpTo(const std::filesystem::path& path, int64_t max_step) {
  constexpr uint64_t kHeaderBytes = 12, kFooterBytes = 4, kStepOffset = 10;
  const uint64_t file_bytes = std::filesystem::file_size(path);
  std::ifstream file(path, std::ios::binary);
  uint64_t offset = 0, length = 0;
  for (std::string record; file.read(reinterpret_cast<char*>(&length), sizeof(length));) {
    if (length <= kStepOffset || length > file_bytes - offset) break;
    record.resize(kHeaderBytes - sizeof(length) + length + kFooterBytes);
    if (!file.read(record.data(), std::ssize(record))) break;
    uint64_t step = 0;
    const std::string_view varint =
        std::string_view(record).substr(kHeaderBytes - sizeof(length) + kStepOffset, 9);
    for (int shift = 0; const char byte : varint) {
      step |= uint64_t{byte & 0x7FU} << shift;
      shift += 7;
      if ((byte & 0x80) == 0) break;
    }
    if (std::cmp_greater(step, max_step)) break;
    offset += kHeaderBytes + length + kFooterBytes;
  }
  return offset;
}

std::vector<std::filesystem::path> ListEventFiles(const std::filesystem::path& directory) {
  std::vector<std::filesystem::path> paths;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(directory)) {
    if (path.filename().string().starts_with("events.out.")) paths.push_back(path);
  }
  return paths;
}

double GetUnixSeconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

TensorBoardWriter::TensorBoardWriter(const std::filesystem::path& directory, int64_t step)
    : file_(directory / std::format("events.out.tfevents.{:.6f}.baton", GetUnixSeconds()),
            std::ios::binary) {
  constexpr int kFileVersion = 3, kSessionLog = 7, kStatus = 1;
  constexpr int64_t kStart = 1;
  WriteEvent(0, EncodeField(kFileVersion, std::string("brain.Event:2")));
  WriteEvent(step + 1, EncodeField(kSessionLog, EncodeField(kStatus, kStart)));
}

void TensorBoardWriter::WriteScalars(int64_t step, const std::map<std::string, double>& scalars) {
  constexpr int kSimpleValue = 2;
  std::string values;
  for (const auto& [tag, value] : scalars)
    values += EncodeField(
        kValue, EncodeField(kTag, tag) + EncodeField(kSimpleValue, static_cast<float>(value)));
  WriteEvent(step, EncodeField(kSummary, values));
}

void TensorBoardWriter::WriteHyperparameters(
    const std::map<std::string, std::string>& hyperparameters) {
  constexpr int kHparams = 1, kMapKey = 1, kMapValue = 2, kNumberValue = 2, kStringValue = 3;
  std::string session;
  for (const auto& [name, text] : hyperparameters) {
    const std::optional<double> number = ParseNumber<double>(text);
    const std::string value = number && std::isfinite(*number) ? EncodeField(kNumberValue, *number)
                                                               : EncodeField(kStringValue, text);
    session += EncodeField(kHparams, EncodeField(kMapKey, name) + EncodeField(kMapValue, value));
  }
  constexpr int kMetadata = 9, kPluginData = 1, kPluginName = 1, kContent = 2,
                kSessionStartInfo = 3;
  constexpr int kTensor = 8, kDtype = 1;
  constexpr int64_t kFloatDtype = 1;
  const std::string plugin_data = EncodeField(kPluginName, std::string("hparams")) +
                                  EncodeField(kContent, EncodeField(kSessionStartInfo, session));
  WriteEvent(
      0,
      EncodeField(
          kSummary,
          EncodeField(kValue, EncodeField(kTag, std::string("_hparams_/session_start_info")) +
                                  EncodeField(kTensor, EncodeField(kDtype, kFloatDtype)) +
                                  EncodeField(kMetadata, EncodeField(kPluginData, plugin_data)))));
}

void TensorBoardWriter::WriteEvent(int64_t step, const std::string& content) {
  constexpr int kWallTime = 1, kStep = 2;
  const std::string event =
      EncodeField(kWallTime, GetUnixSeconds()) + EncodeField(kStep, step) + content;
  file_ << AppendMaskedCrc(EncodeLittleEndian<uint64_t>(event.size())) + AppendMaskedCrc(event)
        << std::flush;
}

void CopyTensorBoardEvents(const std::filesystem::path& source,
                           const std::filesystem::path& destination, int64_t step) {
  for (const std::filesystem::path& path : ListEventFiles(destination))
    std::filesystem::remove(path);
  for (const std::filesystem::path& path : ListEventFiles(source)) {
    const std::filesystem::path copy = destination / path.filename();
    std::filesystem::copy_file(path, copy);
    std::filesystem::resize_file(copy, MeasureEventsUpTo(copy, step));
  }
}

void WriteFinalScores(const std::filesystem::path& run_directory,
                      const std::map<std::string, std::string>& hyperparameters, int64_t step,
                      const std::map<std::string, double>& scores) {
  const std::filesystem::path directory = run_directory / "final";
  std::error_code ignored_error;
  std::filesystem::create_directory(directory, ignored_error);
  // Listed before the new file exists, so that concurrent writers cannot remove both of theirs.
  std::vector<std::filesystem::path> earlier_files;
  for (const auto& entry : std::filesystem::directory_iterator(directory, ignored_error)) {
    if (entry.path().extension() == ".baton") earlier_files.push_back(entry.path());
  }
  TensorBoardWriter writer(directory, /*step=*/-1);
  writer.WriteHyperparameters(hyperparameters);
  std::map<std::string, double> scalars;
  for (const auto& [name, value] : scores) scalars["final/" + name] = value;
  writer.WriteScalars(step, scalars);
  for (const std::filesystem::path& file : earlier_files)
    std::filesystem::remove(file, ignored_error);
}

}  // namespace baton
