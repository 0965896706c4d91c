// libarchive reads xz and bzip2. It is unsafe for gzip: it does not check the CRC, and takes a
// damaged member header for the end of the data. It also cannot read `zstd --long=31`.
#include "data/formats/decompressor.h"

#include <archive.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "base/logging.h"

namespace baton {
namespace {

constexpr const char* kEndsEarlyMessage = "it ends early";

[[noreturn]] void ThrowDamaged(const CompressedInput& input, const char* cause) {
  throw UserError("{}, but truncated or corrupt ({}); copy or download it again", input.description,
                  cause != nullptr ? cause : kEndsEarlyMessage);
}

class GzipDecompressor : public Decompressor {
 public:
  explicit GzipDecompressor(CompressedInput input) : input_(std::move(input)) {
    CHECK_EQ(inflateInit2(&stream_, /*gzip framing*/ 16 + MAX_WBITS), Z_OK) << input_.description;
  }
  ~GzipDecompressor() override { inflateEnd(&stream_); }

  size_t Read(std::span<char> out) override {
    const auto capacity = static_cast<uInt>(std::min<size_t>(out.size(), 1 << 30));
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = capacity;
    while (stream_.avail_out == capacity) {
      if (pending_.empty()) pending_ = input_.read();
      if (!is_in_member_) {
        if (pending_.empty()) break;
        // gzip accepts zero padding after a member.
        pending_.remove_prefix(std::min(pending_.find_first_not_of('\0'), pending_.size()));
        if (pending_.empty()) continue;
        inflateReset(&stream_);
      }
      stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(pending_.data()));
      stream_.avail_in = pending_.size();
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END) ThrowDamaged(input_, stream_.msg);
      pending_.remove_prefix(pending_.size() - stream_.avail_in);
      is_in_member_ = status == Z_OK;
    }
    return capacity - stream_.avail_out;
  }

 private:
  CompressedInput input_;
  std::string_view pending_;
  z_stream stream_{};
  bool is_in_member_ = false;
};

class ZstdDecompressor : public Decompressor {
 public:
  explicit ZstdDecompressor(CompressedInput input) : input_(std::move(input)) {
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }

  size_t Read(std::span<char> out) override {
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    while (output.pos == 0) {
      if (pending_.empty()) pending_ = input_.read();
      if (pending_.empty() && !is_in_frame_) break;
      ZSTD_inBuffer input{pending_.data(), pending_.size(), 0};
      const size_t status = ZSTD_decompressStream(context_.get(), &output, &input);
      if (ZSTD_isError(status) != 0) ThrowDamaged(input_, ZSTD_getErrorName(status));
      is_in_frame_ = status != 0;
      if (is_in_frame_ && pending_.empty() && output.pos == 0)
        ThrowDamaged(input_, kEndsEarlyMessage);
      pending_.remove_prefix(input.pos);
    }
    return output.pos;
  }

 private:
  CompressedInput input_;
  std::string_view pending_;
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool is_in_frame_ = false;
};

class ArchiveDecompressor : public Decompressor {
 public:
  ArchiveDecompressor(CompressedInput input, int (*support_filter)(archive*))
      : input_(std::move(input)) {
    // With ARCHIVE_WARN, libarchive would run an external program.
    if (support_filter(archive_.get()) != ARCHIVE_OK)
      throw UserError("{}, which this libarchive cannot read; decompress it", input_.description);
    archive_read_support_format_raw(archive_.get());
    archive_read_support_format_empty(archive_.get());
    archive_entry* entry = nullptr;
    int status = archive_read_open(archive_.get(), this, nullptr, ReadInput, nullptr);
    if (status == ARCHIVE_OK) status = archive_read_next_header(archive_.get(), &entry);
    // A header that is too short to select the filter would be passed through.
    if (status < ARCHIVE_OK || archive_filter_count(archive_.get()) < 2)
      ThrowDamaged(input_, archive_error_string(archive_.get()));
    is_empty_ = status == ARCHIVE_EOF;
  }

  size_t Read(std::span<char> out) override {
    const la_ssize_t count =
        is_empty_ ? 0 : archive_read_data(archive_.get(), out.data(), out.size());
    if (count < 0) ThrowDamaged(input_, archive_error_string(archive_.get()));
    // The bzip2 filter stops silently at bytes that start no stream.
    if (count == 0 &&
        (archive_filter_bytes(archive_.get(), -1) < input_bytes_ || !input_.read().empty()))
      ThrowDamaged(input_, "other bytes follow the compressed data");
    return count;
  }

 private:
  static la_ssize_t ReadInput(archive* /*reader*/, void* context, const void** buffer) {
    auto& self = *static_cast<ArchiveDecompressor*>(context);
    const std::string_view bytes = self.input_.read();
    *buffer = bytes.data();
    self.input_bytes_ += std::ssize(bytes);
    return std::ssize(bytes);
  }

  CompressedInput input_;
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
  int64_t input_bytes_ = 0;
  bool is_empty_ = false;
};

}  // namespace

std::unique_ptr<Decompressor> Decompressor::Create(std::string_view compression,
                                                   CompressedInput input) {
  if (compression == "gzip") return std::make_unique<GzipDecompressor>(std::move(input));
  if (compression == "zstd") return std::make_unique<ZstdDecompressor>(std::move(input));
  return std::make_unique<ArchiveDecompressor>(
      std::move(input),
      compression == "xz" ? archive_read_support_filter_xz : archive_read_support_filter_bzip2);
}

}  // namespace baton
