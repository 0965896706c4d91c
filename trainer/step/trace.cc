#include "trainer/step/trace.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <format>
#include <nlohmann/json.hpp>

#include "base/strings.h"

namespace baton {

Trace::Scope::Scope(Trace* trace, const std::string& name) : trace_(trace) {
  if (trace == nullptr) return;
  index_ = trace->records_.size();
  trace->records_.push_back({name, DeviceEvent(trace->device_)});
}

Trace::Scope::~Scope() {
  if (trace_ != nullptr && std::uncaught_exceptions() == 0)
    trace_->records_[index_].end.emplace(trace_->device_);
}

std::vector<Trace::Event> Trace::GetEvents() const {
  std::vector<Event> events;
  for (const auto& [name, begin, end] : records_) {
    const double start_seconds = begin.GetSecondsSince(start_);
    if (end) events.push_back({name, start_seconds, end->GetSecondsSince(start_) - start_seconds});
  }
  return events;
}

std::string Trace::ToJson(const World& world) const {
  using nlohmann::json;
  const int process_id = world.rank() + 1;  // Perfetto shows pid 0 as the idle task.
  std::string json_events =
      json{{"ph", "M"},
           {"name", "process_name"},
           {"pid", process_id},
           {"args", {{"name", std::format("rank {} on {}", world.rank(), world.hostname())}}}}
          .dump(-1, ' ', false, json::error_handler_t::replace);  // A hostname may not be UTF-8.
  for (const auto& [name, start_seconds, duration_seconds] : GetEvents()) {
    // The start and end are rounded, not the duration, so that nested events stay nested.
    const int64_t start_microseconds = std::llround(1e6 * start_seconds);
    // Viewers color by name, so "forward m0 s3 l0-12" is named "forward".
    const size_t cell_offset = std::min(name.find(" m"), name.size());
    json_events +=
        ",\n" +
        json{{"ph", "X"},
             {"name", name.substr(0, cell_offset)},
             {"args", {{"action", name}}},
             {"pid", process_id},
             {"tid", process_id},
             {"ts", start_microseconds},
             {"dur", std::llround(1e6 * (start_seconds + duration_seconds)) - start_microseconds}}
            .dump();
  }
  return std::format("{{\"traceEvents\": [\n{}\n]}}\n",
                     JoinStrings(world.AllGather(json_events), ",\n"));
}

}  // namespace baton
