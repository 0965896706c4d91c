#include "base/strings.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace baton {
namespace {

TEST(Strings, FormatValueUsesFixedNotationForModerateExponents) {
  EXPECT_EQ(FormatValue(0.0), "0");
  EXPECT_EQ(FormatValue(1e-4), "0.0001");
  EXPECT_EQ(FormatValue(-1e5), "-100000");
  EXPECT_EQ(FormatValue(3e-5), "3e-05");
  EXPECT_EQ(FormatValue(1e16), "1e+16");
  EXPECT_EQ(FormatValue(1e-4F), "0.0001");
  EXPECT_EQ(FormatValue(1e7F), "1e+07");
}

TEST(Strings, JoinStringsSeparatesFormattedElements) {
  EXPECT_EQ(JoinStrings(std::vector<int>{}, ", "), "");
  EXPECT_EQ(JoinStrings(std::vector{1e-4, 2.5}, ", "), "0.0001, 2.5");
  EXPECT_EQ(JoinStrings(std::vector<std::string>{"", "a", ""}, "/"), "/a/");
}

}  // namespace
}  // namespace baton
