// The errors of a build without an optional library.
#include "base/error.h"
#include "data/formats/decompressor.h"
#include "data/formats/parquet_reader.h"

namespace baton {

#ifndef BATON_PARQUET
std::unique_ptr<ParquetReader> ParquetReader::Open(const std::filesystem::path& path,
                                                   const RecordSchema& /*schema*/) {
  throw UserError("{} is Parquet, and this Baton was built without Arrow; convert it to JSON Lines",
                  path.string());
}
#endif

#ifndef BATON_COMPRESSION
std::unique_ptr<Decompressor> Decompressor::Create(std::string_view /*compression*/,
                                                   CompressedInput input) {
  throw UserError("{}, and this Baton was built without libarchive, zlib or zstd; decompress it",
                  input.description);
}
#endif

}  // namespace baton
