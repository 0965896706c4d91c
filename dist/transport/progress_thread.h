// A background thread that advances MPI transfers while the rank computes.
#pragma once

#include <functional>
#include <future>
#include <memory>
#include <thread>

namespace baton {

class ProgressThread {
 public:
  // With `should_poll_mpi`, the thread calls into MPI every millisecond while it has no task.
  // Between hosts, a large message advances only while both sides are inside MPI.
  explicit ProgressThread(bool should_poll_mpi);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  // Joins the thread, or detaches it during stack unwinding, so tasks must own what they use.
  ~ProgressThread();

  // Queues `task`. Tasks run one at a time, in order.
  std::future<void> Submit(std::function<void()> task);

 private:
  struct TaskQueue;
  std::shared_ptr<TaskQueue> queue_;
  std::thread thread_;
};

}  // namespace baton
