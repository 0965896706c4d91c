// A timeline of each rank's actions in one step, for Perfetto or chrome://tracing.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "dist/world/world.h"
#include "kernels/runtime/streams.h"

namespace baton {

// On a GPU the times come from CUDA events, so recording them doesn't synchronize.
class Trace {
 public:
  // Records an event named `name` that lasts for its own lifetime. Does nothing if `trace` is null.
  class Scope {
   public:
    Scope(Trace* trace, const std::string& name);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Trace* trace_;
    size_t index_ = 0;
  };

  struct Event {
    std::string name;
    double start_seconds = 0;  // Since the trace was constructed.
    double duration_seconds = 0;
  };

  explicit Trace(c10::Device device) : device_(device), start_(device) {}

  // Returns this rank's completed events, ordered by their start.
  std::vector<Event> GetEvents() const;
  // Returns all ranks' events in Chrome's trace format. Collective. For their timelines to align,
  // the ranks must have constructed their traces right after a barrier.
  std::string ToJson(const World& world) const;

 private:
  struct Record {
    std::string name;
    DeviceEvent begin;
    std::optional<DeviceEvent> end;
  };

  c10::Device device_;
  DeviceEvent start_;
  std::deque<Record> records_;
};

}  // namespace baton
