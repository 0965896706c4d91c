#include "data/formats/record_reader.h"

#include <utility>

#include "base/files.h"
#include "data/formats/json_reader.h"
#include "data/formats/parquet_reader.h"

namespace baton {

bool IsParquet(const std::filesystem::path& path) {
  if (!std::filesystem::is_regular_file(path)) return false;
  std::string magic(4, '\0');
  OpenFile(path).read(magic.data(), std::ssize(magic));
  return magic == "PAR1";
}

std::unique_ptr<RecordReader> RecordReader::Open(const std::filesystem::path& path,
                                                 RecordSchema schema) {
  if (IsParquet(path)) return ParquetReader::Open(path, schema);
  return MakeJsonReader(JsonScanner(InputStream(path)), std::move(schema));
}

}  // namespace baton
