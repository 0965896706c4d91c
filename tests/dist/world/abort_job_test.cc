#include <sys/wait.h>

#include <cstdlib>
#include <format>
#include <string>

#include "tests/support/files.h"

namespace baton {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::StartsWith;

struct JobResult {
  int exit_code = 0;
  std::vector<std::string> lines;  // stdout and stderr, without mpirun's first banner.
};

// Runs failing_job. After 25 seconds it is killed with exit code 124, which is before a rank that
// lost AbortJob()'s election would exit by itself.
JobResult RunJob(std::string_view launcher, std::string_view arguments) {
  const test::TemporaryDirectory directory;
  const std::filesystem::path log_path = directory.path() / "log";
  const std::string command = std::format("timeout 25 {} '{}' {} >'{}' 2>&1", launcher, FAILING_JOB,
                                          arguments, log_path.string());
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  JobResult result = {WEXITSTATUS(status)};
  std::ifstream file(log_path);
  int separator_count = 0;
  for (std::string line; std::getline(file, line);) {
    // The banner is enclosed by the first two separator lines.
    const bool is_separator = line.starts_with("--------");
    if (is_separator) ++separator_count;
    const bool is_in_banner = is_separator ? separator_count <= 2 : separator_count == 1;
    if (!is_in_banner) result.lines.push_back(line);
  }
  return result;
}

JobResult RunOnFourRanks(std::string_view arguments) {
  return RunJob("'" MPIEXEC "' -n 4", arguments);
}

TEST(AbortJob, SuccessfulJobPrintsNothing) {
  EXPECT_THAT(RunOnFourRanks("- exchange 2"), FieldsAre(0, ElementsAre()));
}

TEST(AbortJob, WorksWithoutALauncher) {
  EXPECT_THAT(RunJob("", "0 done 2"), FieldsAre(2, ElementsAre("injected error on rank 0")));
}

TEST(AbortJob, PrintsOneErrorIfAllRanksFail) {
  EXPECT_THAT(RunOnFourRanks("0123 done 2"),
              FieldsAre(2, ElementsAre(StartsWith("injected error"))));
}

TEST(AbortJob, Rank0FailsWhileOthersAreInACollective) {
  EXPECT_THAT(RunOnFourRanks("0 barrier 2"), FieldsAre(2, ElementsAre("injected error on rank 0")));
}

TEST(AbortJob, RankFailsWithMessagesInFlight) {
  EXPECT_THAT(RunOnFourRanks("2 exchange 1"),
              FieldsAre(1, ElementsAre("injected error on rank 2")));
}

TEST(AbortJob, TwoRanksFailWhileOthersAreBusy) {
  EXPECT_THAT(RunOnFourRanks("13 busy 2"), FieldsAre(2, ElementsAre(StartsWith("injected error"))));
}

TEST(AbortJob, PrintsOneErrorIfRanksFailInSequence) {
  EXPECT_THAT(RunOnFourRanks("3 late 2"), FieldsAre(2, ElementsAre(StartsWith("injected error"))));
}

TEST(AbortJob, RankFailsAfterOthersHaveFinished) {
  EXPECT_THAT(RunOnFourRanks("1 done 2"), FieldsAre(2, ElementsAre("injected error on rank 1")));
}

TEST(AbortJob, FileReadsPreventTheStallTimeout) {
  EXPECT_THAT(RunOnFourRanks("1 slow 0"), FieldsAre(0, ElementsAre()));
}

TEST(AbortJob, ReportsAHungRank) {
  EXPECT_THAT(
      RunOnFourRanks("2 stuck 0"),
      FieldsAre(
          76, ElementsAre(testing::ContainsRegex(
                  "^baton: rank 2 on .* .in step 7. has made no progress .* waiting for rank 2"))));
}

// Jobs under srun or on several hosts exit through MPI_Abort.
TEST(AbortJob, UsesMpiAbortOverTcp) {
  const JobResult result =
      RunJob("env OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo '" MPIEXEC
             "' -n 4 env -u OMPI_COMM_WORLD_SIZE PMI_SIZE=4",
             "12 barrier 2");
  EXPECT_THAT(result,
              FieldsAre(2, testing::Contains(testing::HasSubstr("injected error")).Times(1)));
}

TEST(AbortJob, RejectsALauncherThatMpiDoesNotSupport) {
  EXPECT_THAT(RunJob("env SLURM_STEP_NUM_TASKS=2", "- done 0"),
              FieldsAre(2, ElementsAre(StartsWith("2 tasks were started"))));
}

}  // namespace
}  // namespace baton
