#include "kernels/runtime/op_profiler.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>

#include <chrono>
#include <string_view>
#include <vector>

#include "base/logging.h"
#include "kernels/runtime/cuda_graph.h"

namespace baton {

// Attributes the time between consecutive op starts and ends to the innermost running op.
class OpProfiler::Impl {
 public:
  explicit Impl(c10::Device device) : device_(device) {
    CHECK(GetActiveInstance() == nullptr) << "an OpProfiler already exists on this thread";
    GetActiveInstance() = this;
    // Makes autograd run GPU backward passes on this thread, where the callback is registered.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    callback_handle_ = at::addThreadLocalCallback(
        at::RecordFunctionCallback(&OnOpStart, &OnOpEnd)
            .scopes({at::RecordScope::FUNCTION, at::RecordScope::USER_SCOPE}));
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    at::removeCallback(callback_handle_);
    c10::AutogradState::get_tls_state().set_multithreading_enabled(was_multithreaded_);
    GetActiveInstance() = nullptr;
  }

  const std::map<std::string, double>& seconds_by_op() const { return seconds_by_op_; }

 private:
  using Clock = std::chrono::steady_clock;

  // LibTorch's callbacks are function pointers without a context argument.
  static Impl*& GetActiveInstance() {
    thread_local Impl* instance = nullptr;
    return instance;
  }

  static std::unique_ptr<at::ObserverContext> OnOpStart(const at::RecordFunction& call) {
    Impl* self = GetActiveInstance();
    if (self == nullptr) return nullptr;
    const bool is_top_level_aten_op =
        self->op_stack_.empty() && std::string_view(call.name()).starts_with("aten::");
    if (!is_top_level_aten_op && call.scope() != at::RecordScope::USER_SCOPE) return nullptr;
    self->AccumulateElapsedTime();
    self->op_stack_.push_back(&self->seconds_by_op_[call.name()]);
    return std::make_unique<TimedOpMarker>();
  }

  static void OnOpEnd(const at::RecordFunction& /*call*/, at::ObserverContext* marker) {
    Impl* self = GetActiveInstance();
    if (marker == nullptr || self == nullptr) return;
    self->AccumulateElapsedTime();
    self->op_stack_.pop_back();
  }

  void AccumulateElapsedTime() {
    if (device_.is_cuda() && !IsCapturing()) {
      at::detail::getCUDAHooks().deviceSynchronize(device_.index());
    }
    const Clock::time_point now = Clock::now();
    if (!op_stack_.empty()) {
      *op_stack_.back() += std::chrono::duration<double>(now - last_event_time_).count();
    }
    last_event_time_ = now;
  }

  // Tells OnOpEnd() that OnOpStart() pushed the op onto op_stack_.
  struct TimedOpMarker : at::ObserverContext {};

  c10::Device device_;
  bool was_multithreaded_ = c10::AutogradState::get_tls_state().get_multithreading_enabled();
  at::CallbackHandle callback_handle_;
  std::map<std::string, double> seconds_by_op_;
  std::vector<double*> op_stack_;  // The running ops' entries in seconds_by_op_, outermost first.
  Clock::time_point last_event_time_;
};

OpProfiler::OpProfiler(c10::Device device) : impl_(std::make_unique<Impl>(device)) {}
OpProfiler::~OpProfiler() = default;

const std::map<std::string, double>& OpProfiler::seconds_by_op() const {
  return impl_->seconds_by_op();
}

}  // namespace baton
