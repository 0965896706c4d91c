// Measures the time spent in each op.
//
// An op declares its name with LibTorch's RECORD_USER_SCOPE("linear forward"), whose cost is
// negligible while no OpProfiler exists. ATen calls outside such scopes are reported under their
// own names.
#pragma once

#include <c10/core/Device.h>

#include <map>
#include <memory>
#include <string>

namespace baton {

// Times the ops of the constructing thread, including backward passes, until it is destroyed. On a
// GPU it synchronizes before and after each op, which slows the step. At most one may exist per
// thread.
class OpProfiler {
 public:
  explicit OpProfiler(c10::Device device);
  OpProfiler(const OpProfiler&) = delete;
  OpProfiler& operator=(const OpProfiler&) = delete;
  ~OpProfiler();

  // Accumulated self time by op name: the time of a nested op is not included in its caller's.
  const std::map<std::string, double>& seconds_by_op() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace baton
