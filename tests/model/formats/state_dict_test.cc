#include "model/formats/state_dict.h"

#include <zip.h>

#include <cstring>
#include <format>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>

#include "base/files.h"
#include "base/random.h"
#include "base/strings.h"
#include "model/formats/pickle.h"
#include "model/formats/tensor_view.h"
#include "tests/model/formats/element_bytes.h"
#include "tests/support/files.h"

namespace baton::test {
namespace {

using namespace std::string_literals;

std::string MakeSafetensorsFile(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  const uint64_t size = header.size();
  std::memcpy(length.data(), &size, sizeof size);
  return length + header + data;
}

// A pickled dict with one float tensor "w" over six elements; `view` is its offset, shape, strides.
std::string MakeTensorPickle(const std::string& view) {
  return "\x80\x02}\x8c\x01w"
         "ctorch._utils\n_rebuild_tensor_v2\n((\x8c\x07storagectorch\nFloatStorage\n\x8c\x01"
         "0\x8c\x03"
         "cpuK\x06tQ" +
         view + "\x89}tRs.";
}

// Changes one to three of the first `prefix_bytes` bytes, and sometimes truncates the result.
std::string MutateBytes(std::string bytes, int64_t prefix_bytes, Rng& rng) {
  for (int64_t remaining_count = rng.NextInt(1, 3); remaining_count > 0; --remaining_count) {
    char& byte = bytes[rng.NextIndex(prefix_bytes)];
    byte = static_cast<char>(rng.NextIndex(2) == 0 ? rng.NextBits() : byte + rng.NextInt(-2, 2));
  }
  if (rng.NextIndex(8) == 0) bytes.resize(rng.NextIndex(std::ssize(bytes)));
  return bytes;
}

std::map<std::string, std::string> DescribeContents(const StateDict& weights) {
  std::map<std::string, std::string> contents;
  for (const auto& [name, tensor] : weights) {
    contents[name] = FormatValue(static_cast<int>(tensor.dtype)) +
                     ::testing::PrintToString(tensor.shape) + GatherElementBytes(tensor);
  }
  return contents;
}

class StateDictTest : public ::testing::Test {
 protected:
  StateDict ReadFromBytes(const std::string& bytes) const {
    std::filesystem::remove(directory_.path() / "weights");
    return ReadStateDict(directory_.WriteFile("weights", bytes));
  }

  StateDict ReadFromPickle(const std::string& pickle) const {
    const std::filesystem::path path = directory_.path() / "weights.bin";
    const std::string storage = "aaaabbbbccccddddeeeeffff";
    zip_t* zip = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    for (const auto& [name, bytes] : {std::pair("a/data.pkl", &pickle), {"a/data/0", &storage}}) {
      zip_source_t* source = zip_source_buffer(zip, bytes->data(), bytes->size(), 0);
      zip_set_file_compression(zip, zip_file_add(zip, name, source, 0), ZIP_CM_STORE, 0);
    }
    zip_close(zip);
    return ReadStateDict(path);
  }

  // Runs `trial` with `seed_count` seeds, of which some must pass and some must throw a UserError.
  static void ExpectReadOrRejected(int seed_count, const std::function<void(Rng&)>& trial) {
    int rejected_count = 0;
    for (int seed = 0; seed < seed_count; ++seed) {
      SCOPED_TRACE(seed);
      Rng rng(DeriveSeed(seed));
      try {
        trial(rng);
      } catch (const UserError& error) {
        EXPECT_THAT(error.what(), ::testing::HasSubstr("/weights"));
        ++rejected_count;
      }
    }
    EXPECT_GT(rejected_count, 0);
    EXPECT_LT(rejected_count, seed_count);
  }

  TemporaryDirectory directory_;
};

TEST_F(StateDictTest, BothFormatsContainTheGoldenWeights) {
  for (const std::string kind : {"rmt", "armt"}) {
    const auto pickled = DescribeContents(ReadStateDict(GetGoldenPath(kind) / "pytorch_model.bin"));
    const auto mapped = DescribeContents(ReadStateDict(GetGoldenPath(kind)));
    EXPECT_GT(mapped.size(), 20);
    EXPECT_TRUE(std::ranges::includes(pickled, mapped)) << kind;
  }
}

TEST_F(StateDictTest, ReportsUnsupportedFileTypes) {
  EXPECT_USER_ERROR(ReadFromBytes(""), "neither a safetensors file nor");
  EXPECT_USER_ERROR(ReadFromBytes("<!doctype html><html>"), "neither a safetensors file nor");
  EXPECT_USER_ERROR(ReadFromBytes("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  EXPECT_USER_ERROR(ReadStateDict(directory_.path()), "has no weights");
  EXPECT_USER_ERROR(ReadStateDict(directory_.path() / "absent"), "No such file");
}

TEST_F(StateDictTest, ValidatesSafetensorsOffsets) {
  const auto make_file = [](const char* shape, const char* offsets, const std::string& data) {
    return MakeSafetensorsFile(
        std::format(R"({{"w":{{"dtype":"F32","shape":{},"data_offsets":{}}}}})", shape, offsets),
        data);
  };
  const StoredTensor unaligned = ReadFromBytes(make_file("[2] ", "[0,8]", "aaaabbbb")).at("w");
  EXPECT_EQ(GatherElementBytes(unaligned), "aaaabbbb");
  EXPECT_EQ(reinterpret_cast<uintptr_t>(unaligned.data.get()) % 4, 0);
  EXPECT_USER_ERROR(ReadFromBytes(make_file("[2]", "[0,8]", "aaaabbb")), "cut short");
  EXPECT_USER_ERROR(ReadFromBytes(make_file("[3]", "[0,8]", "aaaabbbb")),
                    "don't span the 12 bytes");
  EXPECT_USER_ERROR(ReadFromBytes(make_file("[1]", "[4,8]", "aaaabbbb")), "gap");
  EXPECT_USER_ERROR(ReadFromBytes(make_file("[1.5]", "[0,4]", "aaaa")), "non-negative integers");
  EXPECT_USER_ERROR(ReadFromBytes(make_file("[4294967296,4294967296]", "[0,0]", "")), "impossible");
}

TEST_F(StateDictTest, ValidatesViewBounds) {
  const auto read = [&](const std::string& view) { return ReadFromPickle(MakeTensorPickle(view)); };
  EXPECT_EQ(GatherElementBytes(read("K\1K\3\x85K\2\x85").at("w")), "bbbbddddffff");
  EXPECT_USER_ERROR(read("K\2K\3\x85K\2\x85"), "don't fit");
  EXPECT_USER_ERROR(read("K\5K\3\x85J\xff\xff\xff\xff\x85"), "strides [-1]");
  EXPECT_USER_ERROR(read("J\xff\xff\xff\xffK\1\x85K\1\x85"), "offset -1");
  EXPECT_USER_ERROR(read("K\1K\3\x85)"), "don't fit");
  EXPECT_USER_ERROR(read("K\1K\5\x85\x8a\x08\0\0\0\0\0\0\0\x40\x85"s), "don't fit");
}

TEST_F(StateDictTest, RejectsHeadersAboveLimits) {
  EXPECT_USER_ERROR(ReadFromBytes(MakeSafetensorsFile(std::string(kMaxHeaderBytes + 1, '{'), "")),
                    "larger than");
  EXPECT_USER_ERROR(ReadFromPickle(std::string(kMaxHeaderBytes + 1, 'N')), "larger than");
  EXPECT_USER_ERROR(
      ReadFromBytes(MakeSafetensorsFile("{\"w\":" + std::string(kMaxNestingDepth, '['), "")),
      "nests");
  EXPECT_USER_ERROR(ReadFromPickle(std::string(kMaxNestingDepth + 1, '(')), "nests");
  EXPECT_USER_ERROR(ReadFromPickle(std::string(Pickle::kMaxValueCount + 1, 'N')),
                    "limit of 1000000");
  // Tuples nest without marks, which is harmless because nothing follows them recursively.
  EXPECT_USER_ERROR(ReadFromPickle(")" + std::string(500'000, '\x85') + "."), "no state dict");
}

TEST_F(StateDictTest, ValidatesWeightIndex) {
  directory_.WriteFile("one", MakeSafetensorsFile("{}", ""));
  const auto read = [&](const char* index) {
    ReadStateDict(directory_.WriteFile("x.index.json", index));
  };
  EXPECT_USER_ERROR(read(R"({"weight_map": {"w": "one"}})"), "puts w in one, which lacks it");
  EXPECT_USER_ERROR(read(R"({"weight_map": {"w": "two"}})"), "two: No such file");
  EXPECT_USER_ERROR(read(R"({"weight_map": {"w": "../one"}})"), "in the directory of the index");
  EXPECT_USER_ERROR(read(R"({"weight_map": 3})"), "no weight_map");
}

TEST_F(StateDictTest, MutatedSafetensorsReturnOnlyTheirOwnBytes) {
  const std::string header = R"({"a":{"dtype":"F16","shape":[2,3],"data_offsets":[0,12]},)"
                             R"("b":{"dtype":"I64","shape":[],"data_offsets":[12,20]}})";
  const std::string original = MakeSafetensorsFile(header, "aaaaaaaaaaaabbbbbbbb");
  ExpectReadOrRejected(3000, [&](Rng& rng) {
    for (const auto& entry : ReadFromBytes(MutateBytes(original, 8 + std::ssize(header), rng))) {
      EXPECT_THAT(GatherElementBytes(entry.second), ::testing::AnyOf("aaaaaaaaaaaa", "bbbbbbbb"));
    }
  });
}

TEST_F(StateDictTest, MutatedPicklesStayInBounds) {
  const std::string original = MakeTensorPickle("K\1K\2K\2\x86K\1K\3\x86");
  ExpectReadOrRejected(3000, [&](Rng& rng) {
    for (const auto& entry : ReadFromPickle(MutateBytes(original, std::ssize(original), rng))) {
      EXPECT_EQ(GatherElementBytes(entry.second).find_first_not_of("abcdef"), std::string::npos);
    }
  });
}

TEST_F(StateDictTest, MutatedArchivesAreIntactOrRejected) {
  std::ifstream archive = OpenFile(GetGoldenPath("rmt/pytorch_model.bin"));
  const std::string original(std::istreambuf_iterator<char>(archive), {});
  const auto expected = DescribeContents(ReadFromBytes(original));
  ExpectReadOrRejected(500, [&](Rng& rng) {
    EXPECT_TRUE(DescribeContents(ReadFromBytes(MutateBytes(original, std::ssize(original), rng))) ==
                expected);
  });
}

}  // namespace
}  // namespace baton::test
