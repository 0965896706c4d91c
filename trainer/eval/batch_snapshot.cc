#include "trainer/eval/batch_snapshot.h"

#include <ATen/ATen.h>

#include <format>

#include "base/paths.h"
#include "trainer/store/checkpoint.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

constexpr double kMinIntervalSeconds = 2;
constexpr double kSavedBytesPerSecond = 5e6;

}  // namespace

std::optional<BatchSnapshot::Content> BatchSnapshot::Load(const Model& model) const try {
  if (path_.empty() || !std::filesystem::exists(path_)) return std::nullopt;
  const Hdf5Reader file(path_);
  Content content{static_cast<int>(file.ReadAttribute("column"))};
  for (size_t state_index = 0; state_index < model.memory_spec().states.size(); ++state_index) {
    std::vector<int64_t> shape = model.memory_spec().states[state_index].shape;
    shape.insert(shape.begin(), file.ReadAttribute("batch_size"));
    content.state.push_back(model.weights().flat_all().master.new_empty(shape));
    ReadTensor(file, std::format("state/{}", state_index), content.state.back());
  }
  for (SampleResult& result : ParseSampleResults(file.ReadText("losses")))
    content.losses.push_back(std::move(result.losses));
  return content;
} catch (const DamagedFileError&) {
  return std::nullopt;
}

void BatchSnapshot::SaveIfDue(int next_segment_index, const MemoryState& state,
                              const std::vector<PositionLosses>& losses) try {
  double state_bytes = 0;
  for (const at::Tensor& tensor : state) state_bytes += tensor.nbytes();
  if (path_.empty() ||
      since_save_.seconds() < std::max(kMinIntervalSeconds, state_bytes / kSavedBytesPerSecond))
    return;
  CreateDirectories(std::filesystem::path(path_).parent_path());
  Hdf5Writer file(path_);
  file.WriteAttribute("column", next_segment_index);
  file.WriteAttribute("batch_size", state.empty() ? 0 : state[0].size(0));
  for (size_t state_index = 0; state_index < state.size(); ++state_index)
    WriteTensor(file, std::format("state/{}", state_index), state[state_index]);
  // The losses are wrapped in SampleResults to reuse their serialization.
  std::vector<SampleResult> results(losses.size());
  for (size_t i = 0; i < losses.size(); ++i) results[i].losses = losses[i];
  file.WriteText("losses", ToJsonLines(results) + "\n");
  file.Commit();
  since_save_ = {};
} catch (const UserError& error) {
  Log("a batch can't be resumed in the middle: {}", error.what());
  path_.clear();
}

}  // namespace baton
