// Everything that a user can set. This file has the defaults; fields.cc has the keys, bounds and
// help texts. Members are named after their config keys.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/options.h"
#include "model/architecture.h"
#include "model/memory_options.h"
#include "trainer/config/enums.h"

namespace baton {

// An empty std::optional field is `auto` in YAML, unless its comment says otherwise.
inline constexpr std::nullopt_t kAuto = std::nullopt;
// The value of `curriculum.promote_at: never`: an unreachable accuracy.
inline constexpr double kNever = 2;

// One value for all curriculum stages, or one for each.
template <typename T>
struct PerStage {
  std::vector<T> values;

  // The return type is a value for bool, whose vector has no elements to refer to.
  std::vector<T>::const_reference operator[](size_t stage) const {
    return values[values.size() == 1 ? 0 : stage];
  }
};

// A period in training steps if `steps` is positive, and otherwise in wall-clock time.
struct Interval {
  int64_t steps = 0;
  double seconds = 0;
};

struct Config {
  int64_t seed = 1;
  std::optional<DeviceKind> device;
  std::optional<Precision> precision;
  std::optional<bool> cuda_graphs;

  struct {
    std::string pretrained;
    std::optional<std::string> arch;  // The name of a backbone family.
    BackboneShape shape;
    double dropout = 0;
    std::optional<int64_t> segment;  // The segment length, in text tokens.
    MemoryOptions memory;
    std::vector<int64_t> ignored_memory_layers;  // See legacy_memory.h.
    TuningOptions tuning;
  } model;

  DataOptions data;

  struct {
    PerStage<int64_t> segments{{1, 2, 4, 6, 8, 16, 32}};
    bool mixed = true;
    double min_fraction = 0;
    PerStage<TaskMix> tasks{{TaskMix()}};  // An empty mix is `all` of data.tasks.
    PerStage<double> decoys{{0}};
    PerStage<std::optional<int64_t>> symbols{{std::nullopt}};  // Empty for `all`.
    PerStage<int64_t> validate_every{{250}};
    int64_t validate_samples = 200;
    std::string validate_lengths;  // For ParseEvalLengths(). Empty for `none`.
    PerStage<int64_t> steps{{5000}};
    PerStage<std::optional<double>> promote_at{{kAuto}};
    PerStage<double> give_up_below{{0}};
    bool from_best = false;
  } curriculum;

  struct {
    int64_t batch = 64;  // The global batch size.
    std::optional<int64_t> micro_batch;
    OptimizerKind optimizer = OptimizerKind::kAdamW;
    PerStage<std::optional<double>> lr{{kAuto}};
    PerStage<std::optional<double>> memory_lr{{kAuto}};  // auto is `lr`.
    PerStage<bool> freeze_backbone{{false}};
    PerStage<std::optional<double>> warmup{{kAuto}};
    PerStage<double> decay{{0.4}};
    double decay_to = 0.1;
    double weight_decay = 0.01;
    double beta1 = 0.9;
    double beta2 = 0.999;
    double clip = 1;  // The maximum gradient norm. 0 and `never` both disable clipping.
    bool restart_optimizer = false;
    bool deterministic = false;
    PerStage<double> memory_dropout{{0}};
    std::optional<int64_t> bptt;  // The truncated-BPTT window, in segments. Empty for `full`.
    std::optional<bool> replay;   // Activation recomputation.
    std::optional<bool> replay_layers;
    std::optional<bool> offload;
  } train;

  struct {
    std::optional<int64_t> pipeline;
    std::optional<PipelineSchedule> schedule;
    std::optional<bool> shard_optimizer;  // ZeRO-1.
    std::optional<bool> shard_weights;    // ZeRO-3.
    std::optional<ProfileKind> profile;
    std::optional<double> memory_gib;
    std::optional<double> tflops;
    std::optional<double> link_gb_per_s;
    double timeout = 30 * 60;  // In seconds.
  } dist;

  struct {
    Interval every{.seconds = 600};
    int64_t keep = 3;
  } checkpoint;

  struct {
    std::optional<int64_t> batch;
    std::optional<int64_t> max_answer;
    std::optional<PromptStyle> prompt;
  } eval;

  // The keys that a file or an argument has set. The others have defaults, which may depend on
  // other keys or on a stored run (defaults.h).
  std::set<std::string> explicit_keys;

  int64_t stage_count() const { return std::ssize(curriculum.segments.values); }
  // Requires that model.segment is not auto, as in the config of a ModelSetup or a checkpoint.
  int64_t segment_length() const { return model.segment.value(); }
};

}  // namespace baton
