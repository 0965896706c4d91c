#include "dist/transport/progress_thread.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <utility>

#include "dist/comm/mpi_calls.h"

namespace baton {

struct ProgressThread::TaskQueue {
  // Runs the next task, or polls MPI once if none arrives. Returns false once the queue is closed.
  bool RunNextTask(bool should_poll_mpi) {
    std::unique_lock lock(mutex);
    const auto should_wake = [this] { return is_closed || !tasks.empty(); };
    if (!should_poll_mpi) condition.wait(lock, should_wake);
    if (!condition.wait_for(lock, std::chrono::milliseconds(1), should_wake)) {
      int has_message = 0;
      MPI_Iprobe(MPI_ANY_SOURCE, kDataTag, MPI_COMM_WORLD, &has_message, MPI_STATUS_IGNORE);
      return true;
    }
    if (is_closed) return false;
    std::packaged_task<void()> task = std::move(tasks.front());
    tasks.pop_front();
    lock.unlock();
    task();
    return true;
  }

  std::mutex mutex;
  std::condition_variable condition;
  std::deque<std::packaged_task<void()>> tasks;
  bool is_closed = false;
};

ProgressThread::ProgressThread(bool should_poll_mpi)
    : queue_(std::make_shared<TaskQueue>()), thread_([queue = queue_, should_poll_mpi] {
        while (queue->RunNextTask(should_poll_mpi)) {
        }
      }) {}

ProgressThread::~ProgressThread() {
  {
    const std::scoped_lock lock(queue_->mutex);
    queue_->is_closed = true;
  }
  queue_->condition.notify_one();
  if (std::uncaught_exceptions() > 0) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

std::future<void> ProgressThread::Submit(std::function<void()> task) {
  const std::scoped_lock lock(queue_->mutex);
  queue_->condition.notify_one();
  return queue_->tasks.emplace_back(std::move(task)).get_future();
}

}  // namespace baton
