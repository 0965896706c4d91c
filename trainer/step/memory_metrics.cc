#include "trainer/step/memory_metrics.h"

#include <vector>

#include "model/hooks/segment_context.h"

namespace baton {

std::map<std::string, double> AllReduceMemoryMetrics(const World& world, const MemorySpec& spec,
                                                     const at::Tensor& statistics,
                                                     int64_t sample_segment_count) {
  if (!statistics.defined()) return {};
  const at::Tensor host_statistics = statistics.to(at::kCPU, at::kDouble);
  const double* values = host_statistics.const_data_ptr<double>();
  const std::vector<double> totals = world.AllReduceSum({values, values + statistics.numel()});

  std::map<std::string, double> metrics;
  if (spec.has_loss)
    metrics["memory_loss"] = totals[MemoryStatistics::kLossColumn] / sample_segment_count;
  for (int64_t index = 0; index < std::ssize(spec.metric_names); ++index) {
    const double value_count = totals[MemoryStatistics::GetCountColumn(index)];
    if (value_count == 0) continue;
    metrics["memory/" + spec.metric_names[index]] =
        totals[MemoryStatistics::GetSumColumn(index)] / value_count;
  }
  return metrics;
}

}  // namespace baton
