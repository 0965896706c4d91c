#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <format>
#include <latch>
#include <thread>

#include "data/shards/cached_array.h"
#include "data/shards/external_sorter.h"
#include "data/shards/file_shards.h"
#include "tests/data/support.h"

namespace baton::test {
namespace {

namespace fs = std::filesystem;

class ShardsTest : public testing::Test {
 protected:
  static constexpr int64_t kInputCount = 12;
  static constexpr int64_t kItemsPerInput = 3;

  // Item i has i tokens of the value i, the metadata -i and the data "i".
  ShardSet OpenShards(const PreparationOptions& options = {},
                      const std::function<void(int64_t)>& on_encode = {}) {
    std::vector<ShardInput> inputs;
    inputs.reserve(kInputCount);
    for (int64_t index = 0; index < kInputCount; ++index)
      inputs.push_back({std::to_string(index), 1 << 30, index / 4});
    const auto encode = [&](int64_t index, ShardWriter& writer) {
      if (on_encode) on_encode(index);
      ++encode_count_;
      for (int64_t item = index * kItemsPerInput; item < (index + 1) * kItemsPerInput; ++item) {
        writer.AppendTokens(std::vector<int32_t>(item * 1000, static_cast<int32_t>(item)));
        writer.FinishItem(-item, std::to_string(item));
      }
      return std::format("summary {}", index);
    };
    return {DataCache(directory_, options), {"title", "settings", 100}, inputs, encode};
  }

  static void ExpectContent(const ShardSet& shards) {
    ASSERT_EQ(shards.item_count(), kInputCount * kItemsPerInput);
    std::vector<int32_t> expected, actual(shards.size());
    shards.ForEachItem<int64_t>([&](const ShardItem<int64_t>& item) {
      EXPECT_EQ(item.tokens.begin, expected.size());
      expected.insert(expected.end(), item.index * 1000, static_cast<int32_t>(item.index));
      EXPECT_EQ(shards.GetTokenRange(item.index).end, expected.size());
      EXPECT_EQ(item.metadata, -item.index);
      EXPECT_EQ(shards.ReadData(item.index), std::to_string(item.index));
    });
    shards.Read(0, actual);
    EXPECT_TRUE(actual == expected);
    EXPECT_EQ(shards.GetSummary(7), "summary 7");
  }

  fs::path GetShardPath(int64_t index) const {
    return DataCache(directory_).GetEntryPath("shard", std::format("settings\n{}", index));
  }
  int64_t CountFiles(std::string_view extension) const {
    return std::ranges::count_if(
        fs::recursive_directory_iterator(directory_),
        [&](const auto& entry) { return entry.path().extension() == extension; });
  }

  TemporaryDirectory scratch_;
  fs::path directory_ = scratch_.path() / "cache";
  std::atomic<int64_t> encode_count_ = 0;
};

TEST_F(ShardsTest, ConcurrentBuildersEncodeEachShardOnce) {
  // No shard completes until all six threads have one, so the work must be divided.
  std::latch all_started(6);
  std::atomic<int> started_count = 0;
  const auto wait_for_all = [&](int64_t) {
    if (started_count++ < 6) all_started.arrive_and_wait();
  };
  {
    const std::jthread rank0([&] { ExpectContent(OpenShards({0, 2, 2}, wait_for_all)); });
    const std::jthread rank1([&] { ExpectContent(OpenShards({1, 2, 2}, wait_for_all)); });
    const std::jthread other_job([&] { ExpectContent(OpenShards({0, 1, 2}, wait_for_all)); });
  }
  EXPECT_EQ(encode_count_, kInputCount);
  EXPECT_EQ(CountFiles(".claim"), 0);
}

TEST_F(ShardsTest, KillLosesOnlyTheShardInFlight) {
  const pid_t child = fork();
  if (child == 0) {
    OpenShards({}, [](int64_t index) {
      if (index == 5) raise(SIGKILL);
    });
    _exit(0);
  }
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_EQ(CountFiles(".claim"), 1);
  const auto start = std::chrono::steady_clock::now();
  ExpectContent(OpenShards());
  EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(9));
  EXPECT_EQ(encode_count_, kInputCount - 5);
  EXPECT_EQ(CountFiles(".claim") + CountFiles(".tmp"), 0);
}

TEST_F(ShardsTest, StopRequestKeepsCompletedShards) {
  struct StopRequest {};
  const auto stop_after_four = [&](std::string_view, double) {
    if (CountFiles(".shard") == 4) throw StopRequest();
  };
  fs::create_directories(directory_);
  EXPECT_THROW(OpenShards({.report_progress = stop_after_four}), StopRequest);
  EXPECT_EQ(CountFiles(".claim") + CountFiles(".tmp"), 0);
  ExpectContent(OpenShards());
  EXPECT_EQ(encode_count_, kInputCount);
}

TEST_F(ShardsTest, TakesOverTheOldClaimOfAnotherHost) {
  const fs::path claim = scratch_.WriteFile(GetShardPath(3).string() + ".claim", "other-host 1\n");
  fs::last_write_time(claim, fs::last_write_time(claim) - std::chrono::hours(1));
  ExpectContent(OpenShards());
  EXPECT_EQ(CountFiles(".claim"), 0);
}

TEST_F(ShardsTest, LostClaimDoesNotReplaceTheOtherWritersShard) {
  const fs::path hard_link = scratch_.path() / "link";
  ExpectContent(OpenShards({}, [&](int64_t index) {
    if (index > 0) return;
    fs::remove(GetShardPath(0).string() + ".claim");
    OpenShards();
    fs::create_hard_link(GetShardPath(0), hard_link);
  }));
  EXPECT_TRUE(fs::equivalent(GetShardPath(0), hard_link));
}

TEST_F(ShardsTest, EveryRankThrowsTheFirstError) {
  const auto fail = [](int64_t index) {
    if (index == 2 || index > 5) throw UserError("input {}", index);
  };
  for (const int rank : {2, 1, 0})
    EXPECT_USER_ERROR(OpenShards({rank, 3, rank + 1}, fail), "input 2");
}

TEST_F(ShardsTest, RebuildsOnlyDamagedShards) {
  OpenShards();
  fs::remove(GetShardPath(1));
  fs::resize_file(GetShardPath(2), 10);
  std::fstream(GetShardPath(10), std::ios::in | std::ios::out).seekp(999) << "x";
  fs::last_write_time(GetShardPath(11), fs::file_time_type::clock::now());  // As after a copy.
  encode_count_ = 0;
  ExpectContent(OpenShards());
  EXPECT_EQ(encode_count_, 3);
}

TEST_F(ShardsTest, ReadOnlyCacheIsUsable) {
  OpenShards();
  const auto set_permissions = [&](fs::perms permissions) {
    fs::permissions(scratch_.path(), permissions);
    for (const fs::path& path : fs::recursive_directory_iterator(scratch_.path()))
      fs::permissions(path, permissions);
  };
  const auto use_cache = [&] {
    constexpr uid_t kNobody = 65534;  // Permissions do not apply to root.
    if (getuid() == 0 && setuid(kNobody) != 0) _exit(2);
    OpenShards();
    const std::string result = DataCache(directory_).Memoize("key", [] { return "value"; });
    _exit(result == "value" ? 0 : 1);
  };
  set_permissions(static_cast<fs::perms>(0555));
  EXPECT_EXIT(use_cache(), testing::ExitedWithCode(0), "");
  set_permissions(fs::perms::owner_all);
  EXPECT_EQ(CountFiles(".memo"), 0);
}

TEST_F(ShardsTest, NewOrRenamedFileReusesTheOtherShards) {
  const auto open_files = [&](const std::vector<fs::path>& paths) {
    const DataCache cache(directory_, {.thread_count = 2, .part_bytes = 30});
    const auto encode = [&](PartInput& input, ShardWriter& writer) {
      PartSummary summary;
      while (const std::optional<Record> record = input.content.records->ReadNext()) {
        ++encode_count_;
        if (summary.skipped.CountRecord(*input.content.records,
                                        FindUnusableField(*record, {"text"})))
          writer.FinishItem('x', record->fields.at("text"));
      }
      return summary;
    };
    return FileShards(cache, {}, ScanFiles(cache, paths), {{"text"}}, encode);
  };
  std::string lines;
  for (int index = 0; index < 20; ++index) lines += std::format("{{\"text\": \"{}\"}}\n", index);
  EXPECT_GT(open_files({scratch_.WriteFile("a.jsonl", lines + "{}\n")}).shard_count(), 5);
  fs::rename(scratch_.path() / "a.jsonl", scratch_.path() / "c.jsonl");
  const FileShards shards = open_files(
      {scratch_.WriteFile("b.jsonl", R"({"text": "new"})"), scratch_.path() / "c.jsonl"});
  EXPECT_EQ(encode_count_, 22);
  EXPECT_EQ(shards.ReadData(shards.GetFirstItemOfFile(1) + 19), "19");
  EXPECT_THAT(shards.SummarizeFile(1).skipped.first_problem,
              testing::StartsWith((scratch_.path() / "c.jsonl:21").string()));
}

TEST_F(ShardsTest, SortsMoreValuesThanTheBufferHolds) {
  const DataCache cache(directory_);
  std::vector<uint64_t> expected;
  for (Rng rng(1); expected.size() < 10'000;) expected.push_back(rng.NextIndex(5000));
  const CachedArray<uint64_t> array(cache, "key", [&](const auto& append) {
    ExternalSorter<uint64_t> sorter(cache, /*buffer_bytes=*/3000);
    for (const uint64_t value : expected) sorter.Add(value);
    while (const std::optional<uint64_t> value = sorter.ReadNext()) append(*value);
    return "summary";
  });
  std::ranges::sort(expected);
  std::vector<uint64_t> actual;
  for (ArrayCursor cursor(array); !cursor.is_finished(); cursor.Advance())
    actual.push_back(cursor.value());
  EXPECT_TRUE(actual == expected);
  EXPECT_EQ(array.FindPartitionPoint([](uint64_t value) { return value < 77; }),
            std::ranges::lower_bound(expected, 77) - expected.begin());
  EXPECT_EQ(CachedArray<uint64_t>(cache, "key", [](const auto&) { return "rebuilt"; }).summary(),
            "summary");
}

TEST_F(ShardsTest, ReadingEverythingKeepsLittleResident) {
  const auto get_mapped_kibibytes = [] {
    const std::string status = ReadTextFile("/proc/self/status", 1 << 20);
    return std::stoll(status.substr(status.find("RssFile:") + 8)) +
           std::stoll(status.substr(status.find("RssShmem:") + 9));
  };
  const DataCache cache(directory_);
  const CacheFile file =
      CacheFile::OpenOrBuild(cache, cache.GetEntryPath("bytes", ""), [](CacheFileWriter& writer) {
        for (int index = 0; index < 80; ++index) writer.Append(std::string(1 << 20, 'x'));
        return "";
      });
  const int64_t initial_kibibytes = get_mapped_kibibytes();
  std::array<std::byte, 1> byte{};
  for (int64_t offset = 0; offset < file.payload_bytes(); offset += 4096) file.Read(offset, byte);
  EXPECT_LT(get_mapped_kibibytes() - initial_kibibytes, 40 << 10);
}

TEST_F(ShardsTest, ScanThatCannotBeStoredTakesNoClaim) {
  const fs::path path = scratch_.WriteFile("new.txt", std::string(2 << 20, 'a'));
  fs::create_directories(directory_);
  fs::create_symlink("missing/index", directory_ / "index");
  ScanFiles(DataCache(directory_), {path}, "test", [&](const fs::path&, int64_t, const auto&) {
    ++encode_count_;
    EXPECT_EQ(CountFiles(".claim"), 0);
    return InputFile();
  });
  EXPECT_EQ(encode_count_, 1);
}

}  // namespace
}  // namespace baton::test
