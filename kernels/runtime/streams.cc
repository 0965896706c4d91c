#include "kernels/runtime/streams.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <exception>

namespace baton {
namespace {

c10::Stream GetCurrentStream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

StreamPool::StreamPool(c10::Device device, int side_stream_count) {
  if (device.is_cpu()) return;
  streams_.push_back(GetCurrentStream(device));
  while (std::ssize(streams_) <= side_stream_count) {
    const c10::Stream stream =
        c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
    if (stream != streams_.front()) streams_.push_back(stream);
  }
}

void StreamPool::RunOnStream(int stream_index, const std::function<void()>& function) const {
  c10::OptionalStreamGuard guard;
  if (!streams_.empty()) guard.reset_stream(streams_[stream_index + 1]);
  function();
}

void StreamPool::WaitForStream(int stream_index, int awaited_index) const {
  if (streams_.empty()) return;
  c10::Event event(streams_.front().device_type());
  event.record(streams_[awaited_index + 1]);
  event.block(streams_[stream_index + 1]);
}

void StreamPool::ForkAndJoin(const std::function<void()>& function) const {
  ForkSideStreams();
  try {
    function();
  } catch (...) {
    const std::exception_ptr original_error = std::current_exception();
    try {
      JoinSideStreams();
    } catch (const c10::Error&) {
      std::rethrow_exception(original_error);  // An invalidated graph capture cannot be joined.
    }
    throw;
  }
  JoinSideStreams();
}

void StreamPool::ForkSideStreams() const {
  for (int stream_index = 0; stream_index + 1 < std::ssize(streams_); ++stream_index) {
    WaitForStream(stream_index, kMainStream);
  }
}

void StreamPool::JoinSideStreams() const {
  for (int stream_index = 0; stream_index + 1 < std::ssize(streams_); ++stream_index) {
    WaitForStream(kMainStream, stream_index);
  }
}

DeviceEvent::DeviceEvent(c10::Device device) {
  if (device.is_cpu()) return;
  device_event_.emplace(device.type(), c10::EventFlag::BACKEND_DEFAULT)
      .record(GetCurrentStream(device));
}

double DeviceEvent::GetSecondsSince(const DeviceEvent& start) const {
  if (!device_event_ || !start.device_event_) {
    return std::chrono::duration<double>(host_time_ - start.host_time_).count();
  }
  device_event_->synchronize();
  return start.device_event_->elapsedTime(*device_event_) / 1000;
}

}  // namespace baton
