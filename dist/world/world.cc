#include "dist/world/world.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <exception>
#include <format>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "base/environment.h"
#include "base/logging.h"
#include "dist/comm/mpi_calls.h"
#include "dist/health/watchdog.h"
#include "dist/world/host_resources.h"

namespace baton {
namespace {

// Returns the number of ranks that the launcher reports, or 1 without a launcher. mpirun's variable
// takes precedence, since in a Slurm job mpirun starts its own daemons with srun.
int GetLaunchedRankCount() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const std::string value = GetEnvironmentVariable(name);
    if (!value.empty()) return static_cast<int>(std::strtol(value.c_str(), nullptr, 10));
  }
  return 1;
}

std::string GetHostname() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// MPI's element counts are ints.
int ToMpiCount(size_t element_count) {
  if (element_count > INT_MAX) {
    throw std::length_error(std::format("a collective of {} elements exceeds MPI's limit of {}",
                                        element_count, INT_MAX));
  }
  return static_cast<int>(element_count);
}

std::vector<std::string> AllGatherStrings(std::string_view text, const Communicator& communicator,
                                          int rank_count) {
  MPI_Comm comm = GetMpiComm(communicator);
  MPI_Request request = MPI_REQUEST_NULL;
  const int length = ToMpiCount(text.size());
  std::vector<int> lengths(rank_count);
  CheckMpi(MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, comm, &request));
  WaitForRequest(request, communicator);

  std::string joined(ToMpiCount(std::accumulate(lengths.begin(), lengths.end(), size_t{0})), '\0');
  std::vector<int> offsets(rank_count);
  std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), 0);
  CheckMpi(MPI_Iallgatherv(text.data(), length, MPI_CHAR, joined.data(), lengths.data(),
                           offsets.data(), MPI_CHAR, comm, &request));
  WaitForRequest(request, communicator);

  std::vector<std::string> texts(rank_count);
  for (int rank = 0; rank < rank_count; ++rank)
    texts[rank] = joined.substr(offsets[rank], lengths[rank]);
  return texts;
}

}  // namespace

World::World() : hostname_(GetHostname()) {
  std::vector<std::string> affinity_masks = {GetAffinityMask()};
  if (const int launched_rank_count = GetLaunchedRankCount(); launched_rank_count > 1)
    affinity_masks = InitializeMpi(launched_rank_count, affinity_masks.front());
  thread_count_ = ChooseThreadCount(GetEnvironmentVariable("OMP_NUM_THREADS"), affinity_masks,
                                    local_rank_, GetCpuQuota());
  watchdog_ = std::make_unique<Watchdog>(
      rank_, AllGather(hostname_), activity(),
      [this](const std::string& reason) { AbortJob("baton: " + reason, kRankLost); });
}

World::World(const World& parent, Communicator communicator, int rank, int size)
    : root_(parent.root_),
      communicator_(std::move(communicator)),
      rank_(rank),
      size_(size),
      local_rank_(parent.local_rank_),
      local_size_(parent.local_size_),
      thread_count_(parent.thread_count_),
      hostname_(parent.hostname_) {}

World::~World() {
  if (!watchdog_ || std::uncaught_exceptions() > 0) return;
  constexpr std::string_view kRankLostMessage = "baton: a rank was lost as the job ended";
  // Another rank may still fail, and the launcher kills ranks more cleanly outside MPI_Finalize.
  try {
    Barrier();
    if (!watchdog_->Shutdown()) AbortJob(kRankLostMessage, kRankLost);
  } catch (...) {
    AbortJob(kRankLostMessage, kRankLost);
  }
  if (size_ > 1) MPI_Finalize();
}

std::vector<std::string> World::InitializeMpi(int launched_rank_count,
                                              const std::string& affinity_mask) {
  int thread_support = 0;
  CheckMpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &thread_support));
  if (thread_support < MPI_THREAD_MULTIPLE)
    AbortJob("this MPI was built without MPI_THREAD_MULTIPLE", kUsageError);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
  if (size_ == 1) {
    // Otherwise each task would run the whole job and overwrite the others' files.
    MPI_Finalize();
    AbortJob(std::format("{} tasks were started, but MPI can't connect them. Use the mpirun that "
                         "Baton was built with, or srun --mpi=pmix.",
                         launched_rank_count),
             kUsageError);
  }
  communicator_.mpi_handle = MPI_Comm_c2f(MPI_COMM_WORLD);
  MPI_Comm host_comm = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host_comm);
  MPI_Comm_rank(host_comm, &local_rank_);
  MPI_Comm_size(host_comm, &local_size_);
  std::vector<std::string> affinity_masks =
      AllGatherStrings(affinity_mask, {.mpi_handle = MPI_Comm_c2f(host_comm)}, local_size_);
  MPI_Comm_free(&host_comm);
  // Later errors become exceptions, which the caller catches and passes to AbortJob().
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  return affinity_masks;
}

void World::BroadcastBytes(void* data, size_t size_bytes) const {
  MPI_Request request = MPI_REQUEST_NULL;
  CheckMpi(
      MPI_Ibcast(data, ToMpiCount(size_bytes), MPI_BYTE, 0, GetMpiComm(communicator_), &request));
  WaitForRequest(request, communicator_, rank_ == 0 ? RankActivity::kAllRanks : 0);
}

void World::Barrier() const {
  if (size_ == 1) return;
  MPI_Request request = MPI_REQUEST_NULL;
  CheckMpi(MPI_Ibarrier(GetMpiComm(communicator_), &request));
  WaitForRequest(request, communicator_);
}

std::string World::Broadcast(std::string text) const {
  if (size_ == 1) return text;
  size_t length = text.size();
  BroadcastBytes(&length, sizeof(length));
  text.resize(length);
  BroadcastBytes(text.data(), length);
  return text;
}

std::vector<std::string> World::AllGather(std::string_view text) const {
  if (size_ == 1) return {std::string(text)};
  return AllGatherStrings(text, communicator_, size_);
}

std::vector<double> World::AllReduceSum(std::vector<double> values) const {
  if (size_ == 1 || values.empty()) return values;
  // A reduce and a broadcast, since MPI_Allreduce may add in a different order on each rank.
  std::vector<double> sums(values.size());
  MPI_Request request = MPI_REQUEST_NULL;
  CheckMpi(MPI_Ireduce(values.data(), sums.data(), ToMpiCount(values.size()), MPI_DOUBLE, MPI_SUM,
                       0, GetMpiComm(communicator_), &request));
  WaitForRequest(request, communicator_);
  BroadcastBytes(sums.data(), sums.size() * sizeof(double));
  return sums;
}

void World::RunInterruptible(const std::function<void()>& phase) const {
  try {
    phase();
  } catch (const StopRequestedError&) {
    CHECK(activity().is_stop_requested())
        << "rank " << rank_ << " threw StopRequestedError without a stop request";
  }
  if (AllReduceAny(activity().is_stop_requested())) throw StopRequestedError();
}

std::string GetMpiVersion() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> buffer{};
  int length = 0;
  MPI_Get_library_version(buffer.data(), &length);
  const std::string_view description = buffer.data();
  return std::string(description.substr(0, description.find_first_of(",\n")));
}

}  // namespace baton
