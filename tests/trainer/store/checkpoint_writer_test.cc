#include "trainer/store/checkpoint_writer.h"

#include <future>
#include <latch>

#include "base/files.h"
#include "tests/support/files.h"
#include "trainer/store/checkpoint_file.h"

namespace baton::test {
namespace {

class CheckpointWriterTest : public testing::Test {
 protected:
  void SetUp() override {
    run_directory_.PrepareNewRun();
    scratch_.WriteFile("metrics.jsonl", "");
    config_.checkpoint.keep = 1;
  }

  void Save(int64_t step, int64_t best_step, bool is_async) {
    std::vector<float> values(1 << 16, 1.0F * step);
    writer_.Save(
        {.step = step, .best_step = best_step},
        [&](Hdf5Sink& file) {
          file.WriteAttribute("step", step);
          file.WriteArray("numbers", std::array{std::ssize(values)}, values.data(),
                          FloatType::kFp32);
        },
        is_async);
    std::ranges::fill(values, -1);  // The next training step overwrites the source buffers.
  }

  TemporaryDirectory scratch_;
  RunDirectory run_directory_{scratch_.path()};
  RunLock run_lock_{scratch_.path()};
  Config config_;
  RankActivity activity_;
  CheckpointWriter writer_{run_directory_, run_lock_, config_, activity_};
};

TEST_F(CheckpointWriterTest, AsyncAndSyncSavesWriteIdenticalFiles) {
  Save(1, 1, /*is_async=*/false);
  const std::string expected = ReadTextFile(run_directory_.best_path(), 1 << 20);
  std::filesystem::remove(run_directory_.best_path());
  Save(1, 1, /*is_async=*/true);
  writer_.WaitForWrite();
  EXPECT_EQ(ReadTextFile(run_directory_.best_path(), 1 << 20), expected);
}

TEST_F(CheckpointWriterTest, PruningKeepsTheBestStepForRepair) {
  for (int64_t step = 1; step <= 4; ++step)
    Save(step, std::min<int64_t>(step, 2), /*is_async=*/true);
  writer_.WaitForWrite();
  EXPECT_FALSE(exists(run_directory_.GetStepPath(1)) || exists(run_directory_.GetStepPath(3)));
  std::filesystem::resize_file(run_directory_.best_path(), 5000);
  EXPECT_TRUE(run_directory_.RepairBestCheckpoint(2));
  EXPECT_EQ(Hdf5Reader(run_directory_.best_path()).ReadAttribute("step"), 2);
  EXPECT_FALSE(run_directory_.RepairBestCheckpoint(3));
}

TEST(Hdf5, StoresBothSixteenBitTypes) {
  const TemporaryDirectory directory;
  const std::array<uint16_t, 2> bits = {0x3c00, 0xc000};
  const std::array<int64_t, 1> shape = {2};
  Hdf5Writer writer(directory.path() / "file.h5");
  writer.WriteArray("bf16", shape, bits.data(), FloatType::kBf16);
  writer.WriteArray("fp16", shape, bits.data(), FloatType::kFp16);
  writer.Commit();

  const Hdf5Reader reader(directory.path() / "file.h5");
  for (const auto& [name, first_value] : {std::pair("bf16", 0x1p-7F), {"fp16", 1.0F}}) {
    EXPECT_EQ(reader.DescribeDataset(name).type, name);
    std::array<uint16_t, 2> stored_bits{};
    reader.ReadArray(name, shape, stored_bits.data(), reader.DescribeDataset(name).GetFloatType());
    EXPECT_EQ(stored_bits, bits);
    std::array<float, 2> values{};
    reader.ReadArray(name, shape, values.data(), FloatType::kFp32);
    EXPECT_THAT(values, testing::ElementsAre(first_value, -2));
  }
}

TEST(Hdf5, ReadsACompressedTextThatIsLargerThanItsFile) {
  const TemporaryDirectory directory;
  const std::string text(1 << 20, 'a');
  Hdf5Buffer buffer;
  buffer.WriteCompressedText("text", text);
  Hdf5Writer writer(directory.path() / "file.h5");
  buffer.FlushTo(writer);
  writer.Commit();

  const Hdf5Reader reader(directory.path() / "file.h5");
  EXPECT_LT(reader.size_bytes(), std::ssize(text) / 10);
  EXPECT_TRUE(reader.ReadText("text") == text);
}

// Writes a format 2 file without weights: a checkpoint if it has a config, or else a backbone file.
void WriteSplitFile(const std::filesystem::path& path, const std::string& digest, bool has_config) {
  create_directories(path.parent_path());
  Hdf5Writer file(path);
  file.WriteAttribute("format_version", kSplitFormatVersion);
  file.WriteText(kBackboneDigestName, digest);
  if (has_config) file.WriteText("config", "seed: 1");
  file.Commit();
}

TEST(BackboneFile, IsFoundByItsDigestBesideTheCheckpointOrAbove) {
  const TemporaryDirectory directory;
  const RunDirectory run(directory.path() / "run");
  const std::filesystem::path checkpoint = run.GetStepPath(1);
  WriteSplitFile(checkpoint, "abc", /*has_config=*/true);
  WriteSplitFile(checkpoint.parent_path() / kBackboneFileName, "other", /*has_config=*/false);
  EXPECT_USER_ERROR(CheckpointFile(checkpoint).GetBackboneFile(), "run/backbone.h5 is missing");
  EXPECT_USER_ERROR(CheckpointFile(checkpoint).GetBackboneFile(),
                    "checkpoints/backbone.h5 holds a different backbone");
  EXPECT_EQ(run.FindNewestValidCheckpoint(), checkpoint);

  WriteSplitFile(run.backbone_path(), "abc", /*has_config=*/false);
  create_symlink(checkpoint, directory.path() / "latest.h5");
  for (const std::filesystem::path& path : {checkpoint, directory.path() / "latest.h5"})
    EXPECT_TRUE(equivalent(run.backbone_path(), CheckpointFile(path).GetBackboneFile().path()));
}

TEST(BackboneFile, IsRefusedInANewRunUnlessBatonWroteTheConfig) {
  const TemporaryDirectory directory;
  const RunDirectory run(directory.path());
  directory.WriteFile(kBackboneFileName, "the user's own file");
  EXPECT_USER_ERROR(run.PrepareNewRun(), "would overwrite " + run.backbone_path().string());
  directory.WriteFile("config.yaml", RunDirectory::kConfigHeading);
  EXPECT_NO_THROW(run.PrepareNewRun());
}

TEST(RunDirectory, AFailedBackupNamesItsCause) {
  const TemporaryDirectory directory;
  EXPECT_USER_ERROR(RenameToBackupOrThrow(directory.path() / "missing"), "No such file");
}

TEST(BackboneFile, IsHardLinkedOnlyToAnIntactEqualOne) {
  const TemporaryDirectory directory;
  const auto make_run = [&](const char* name, const char* digest) {
    const RunDirectory run(directory.path() / name);
    WriteSplitFile(run.backbone_path(), digest, /*has_config=*/false);
    return run;
  };
  const RunDirectory run = make_run("run", "abc"), equal = make_run("equal", "abc");
  const RunDirectory damaged = make_run("damaged", "abc");
  resize_file(damaged.backbone_path(), file_size(damaged.backbone_path()) - 1);
  EXPECT_FALSE(run.TryHardLinkBackboneFile(damaged));
  EXPECT_FALSE(run.TryHardLinkBackboneFile(make_run("different", "other")));
  EXPECT_EQ(hard_link_count(run.backbone_path()), 1);
  EXPECT_TRUE(run.TryHardLinkBackboneFile(equal));
  EXPECT_TRUE(equivalent(run.backbone_path(), equal.backbone_path()));
}

TEST(RunLock, AtMostOneConcurrentJobAcquiresIt) {
  const TemporaryDirectory directory;
  for (int round = 0; round < 20; ++round) {
    std::latch start(4);
    std::array<std::future<std::unique_ptr<RunLock>>, 4> jobs;
    for (auto& job : jobs) {
      job = std::async(std::launch::async, [&] {
        start.arrive_and_wait();
        return RunLock::TryAcquire(directory.path());
      });
    }
    for (const auto& job : jobs) job.wait();
    EXPECT_LE(std::ranges::count_if(jobs, [](auto& job) { return job.get() != nullptr; }), 1);
    EXPECT_NE(RunLock::TryAcquire(directory.path()), nullptr);
  }
}

// Each release removes the directories that its job created, while other jobs are about to use
// them.
TEST(RunLock, ConcurrentJobsCanCreateItsDirectory) {
  const TemporaryDirectory parent;
  std::array<std::future<void>, 4> jobs;
  for (int round = 0; round < 40; ++round) {
    const std::filesystem::path directory = parent.path() / std::to_string(round) / "lock";
    for (auto& job : jobs) {
      job = std::async(std::launch::async, [&] {
        for (int attempt = 0; attempt < 5; ++attempt) RunLock::TryAcquire(directory);
      });
    }
    for (auto& job : jobs) EXPECT_NO_THROW(job.get());
  }
}

}  // namespace
}  // namespace baton::test
