#include "data/formats/csv.h"

#include "tests/data/support.h"

namespace baton::test {
namespace {

TEST(Csv, FieldsRoundTripAndFormulasAreEscaped) {
  Rng rng(1);
  for (int trial = 0; trial < 3000; ++trial) {
    std::vector<std::string> fields = {"x"};
    for (int i = 0; i < 3; ++i) fields.push_back(MutateText("abcde", "=+-@'\",; \t\n", rng));
    const std::string line = FormatCsvLine(fields);
    ASSERT_EQ(ParseCsv(line + "\r\n,,\n", ',', "").at(0).fields, fields) << line;
  }
  EXPECT_EQ(FormatCsvLine({"=1+1", " @a,b", "a-b"}), "'=1+1,\"' @a,b\",a-b\n");
  EXPECT_USER_ERROR(ParseCsv("a\n\"b\nc", ',', "f.csv"), "f.csv:2: a quote is never closed");
}

}  // namespace
}  // namespace baton::test
