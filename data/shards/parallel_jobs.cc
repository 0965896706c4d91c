#include "data/shards/parallel_jobs.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <tuple>
#include <vector>

#include "data/shards/claim.h"

namespace baton {
namespace {

struct Job {
  int64_t index;
  int64_t group;
  std::chrono::steady_clock::time_point earliest_start;
};

// Starts at this rank's group, wraps around, and interleaves one group per thread at a time.
std::deque<Job> OrderJobs(int64_t job_count, const std::function<int64_t(int64_t)>& get_group,
                          const PreparationOptions& options) {
  int64_t first_index = job_count * options.rank / options.world_size;
  while (first_index > 0 && get_group(first_index - 1) == get_group(first_index)) --first_index;
  std::vector<std::tuple<int64_t, int64_t, int64_t, int64_t>> keys;
  for (int64_t i = 0, group_number = -1, position = 0; i < job_count; ++i) {
    const int64_t index = (first_index + i) % job_count;
    if (i == 0 || index == 0 || get_group(index - 1) != get_group(index)) {
      ++group_number;
      position = 0;
    }
    keys.emplace_back(group_number / options.thread_count, position++, group_number, index);
  }
  std::ranges::sort(keys);
  std::deque<Job> jobs;
  for (const auto& [batch, position, group_number, index] : keys)
    jobs.push_back({index, group_number});
  return jobs;
}

struct JobQueue {
  std::mutex mutex;
  std::condition_variable turn_ended;
  std::deque<Job> jobs;
  std::list<int64_t> turns;  // The groups of the running jobs whose turn has not ended, in order.
  int64_t failed_index = 0;
  std::exception_ptr error;
};

// Runs jobs on one thread.
class JobWorker : public JobTurn {
 public:
  explicit JobWorker(JobQueue& queue) : queue_(queue) {}

  void Run(const DataCache& cache, const std::function<bool(int64_t, JobTurn&)>& try_job) {
    while (std::optional<Job> job = StartJob()) {
      try {
        std::this_thread::sleep_until(job->earliest_start);
        cache.ReportProgress();
        if (!try_job(job->index, *this)) {
          job->earliest_start = std::chrono::steady_clock::now() + kClaimPollInterval;
          const std::scoped_lock lock(queue_.mutex);
          queue_.jobs.push_back(*job);
        }
      } catch (const std::exception&) {
        RecordError(job->index);
      } catch (...) {
        RecordError(-1);
      }
      EndTurn();
    }
  }

  void RunInOrder(const std::function<void()>& section) override {
    std::unique_lock lock(queue_.mutex);
    queue_.turn_ended.wait(lock,
                           [&] { return std::ranges::find(queue_.turns, **turn_) == *turn_; });
    lock.unlock();
    section();
    EndTurn();
  }

 private:
  std::optional<Job> StartJob() {
    const std::scoped_lock lock(queue_.mutex);
    while (!queue_.jobs.empty()) {
      const Job job = queue_.jobs.front();
      queue_.jobs.pop_front();
      if (job.index >= queue_.failed_index) continue;
      turn_ = queue_.turns.insert(queue_.turns.end(), job.group);
      return job;
    }
    return std::nullopt;
  }

  void EndTurn() {
    if (!turn_) return;
    const std::scoped_lock lock(queue_.mutex);
    queue_.turns.erase(*turn_);
    turn_.reset();
    queue_.turn_ended.notify_all();
  }

  // Records the current exception, and cancels the jobs above `index`.
  void RecordError(int64_t index) {
    const std::scoped_lock lock(queue_.mutex);
    if (index >= queue_.failed_index) return;
    queue_.failed_index = index;
    queue_.error = std::current_exception();
  }

  JobQueue& queue_;
  std::optional<std::list<int64_t>::iterator> turn_;
};

}  // namespace

void RunParallelJobs(const DataCache& cache, int64_t job_count,
                     const std::function<bool(int64_t, JobTurn&)>& try_job,
                     const std::function<int64_t(int64_t)>& get_group) {
  JobQueue queue{.jobs = OrderJobs(job_count, get_group, cache.options()),
                 .failed_index = job_count};
  const auto run_worker = [&] { JobWorker(queue).Run(cache, try_job); };
  {
    std::vector<std::jthread> threads;
    for (int64_t i = 1; i < std::min<int64_t>(cache.options().thread_count, job_count); ++i)
      threads.emplace_back(run_worker);
    run_worker();
  }
  if (queue.error) std::rethrow_exception(queue.error);
}

}  // namespace baton
