// Concurrent CUDA streams and timing events, with CPU fallbacks.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

namespace baton {

// The main stream and side streams 0 .. side_stream_count - 1 of one device. On the CPU, functions
// simply run in call order. A tensor that is allocated on stream A and used on stream B must stay
// alive until WaitForStream(A, B), or the caching allocator may reuse its memory too early.
class StreamPool {
 public:
  static constexpr int kMainStream = -1;  // The stream that was current at construction.

  StreamPool(c10::Device device, int side_stream_count);

  // Calls `function` with the given stream as the current stream.
  void RunOnStream(int stream_index, const std::function<void()>& function) const;
  // Makes later work on `stream_index` wait for all work enqueued so far on `awaited_index`. Does
  // not block the host.
  void WaitForStream(int stream_index, int awaited_index) const;
  // Makes the side streams wait for the main stream, calls `function`, and then makes the main
  // stream wait for the side streams, even if `function` throws.
  void ForkAndJoin(const std::function<void()>& function) const;

 private:
  void ForkSideStreams() const;
  void JoinSideStreams() const;

  std::vector<c10::Stream> streams_;  // The main stream first; empty on the CPU.
};

// A timestamp: when the device completes the work enqueued so far on its current stream. The
// constructor does not synchronize. On the CPU it reads the host clock.
class DeviceEvent {
 public:
  explicit DeviceEvent(c10::Device device);

  // Blocks until both events have completed, and returns the time from `start` to this one.
  double GetSecondsSince(const DeviceEvent& start) const;

 private:
  std::chrono::steady_clock::time_point host_time_ = std::chrono::steady_clock::now();
  std::optional<c10::Event> device_event_;
};

}  // namespace baton
