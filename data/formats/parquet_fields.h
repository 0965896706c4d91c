// Converts the columns of a Parquet file that a RecordSchema doesn't read to JSON, whatever their
// types. All functions throw a parquet::ParquetException for a damaged file.
#pragma once

#include <arrow/type_fwd.h>
#include <parquet/api/reader.h>

#include <memory>
#include <string>
#include <vector>

#include "data/formats/record.h"

namespace parquet::arrow {
class FileReader;
}

namespace baton {

class ParquetFieldReader {
 public:
  ParquetFieldReader(std::unique_ptr<parquet::ParquetFileReader> file, const RecordSchema& schema);
  ~ParquetFieldReader();

  // Returns Record::other_fields_json for row `row_index` of row group `row_group`. A later row of
  // the same group continues from the previous one. Dates, times and decimals become strings; NaN,
  // infinities and bytes that are not UTF-8 become null.
  std::string ReadRow(int row_group, int64_t row_index);

 private:
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::vector<int> column_indices_;
  int row_group_ = -1;
  std::unique_ptr<arrow::RecordBatchReader> batches_;  // Of row_group_.
  std::shared_ptr<arrow::RecordBatch> batch_;
  int64_t batch_begin_ = 0, batch_end_ = 0;  // The rows of batch_ in row_group_.
};

}  // namespace baton
