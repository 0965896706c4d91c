#include "model/backbones/rope_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/error.h"
#include "model/backbones/hf_config.h"

namespace baton::hf_config {
namespace {

// A frequency with fewer than low_freq_factor periods in the original context is divided by
// `factor`, one with more than high_freq_factor is unchanged, and the rest are interpolated.
void ApplyLlama3Scaling(const json& rope, double original_position_count, LayerSpec& spec) {
  const double low = rope.at("low_freq_factor");
  const double high = rope.at("high_freq_factor");
  for (double& frequency : spec.rotary_frequencies) {
    const double period_count = original_position_count * frequency / (2 * std::numbers::pi);
    frequency = std::lerp(frequency / rope.at("factor").get<double>(), frequency,
                          std::clamp((period_count - low) / (high - low), 0.0, 1.0));
  }
}

double ComputeYarnAttentionFactor(const json& rope, double factor) {
  const auto compute_magnitude = [&](double mscale) {
    return 1 + 0.1 * mscale * std::log(std::max(factor, 1.0));
  };
  const double mscale = GetValue(rope, "mscale", 0.0);
  const double mscale_all_dim = GetValue(rope, "mscale_all_dim", 0.0);
  return GetValue(rope, "attention_factor",
                  mscale != 0 && mscale_all_dim != 0
                      ? compute_magnitude(mscale) / compute_magnitude(mscale_all_dim)
                      : compute_magnitude(1));
}

// YaRN (Peng et al., 2023). A frequency with more than beta_fast periods in the original context is
// unchanged, one with fewer than beta_slow is divided by `factor`, and the rest are interpolated
// linearly in their index.
void ApplyYarnScaling(const json& rope, double original_position_count, double max_position_count,
                      LayerSpec& spec) {
  if (!rope.contains("factor")) throw UserError("rope_type = \"yarn\" requires the key factor");
  const double factor = GetValue(rope, "factor", max_position_count / original_position_count);
  const auto pair_count = static_cast<double>(spec.rotary_frequencies.size());
  // Returns the fractional index of the frequency that has rope[key] periods.
  const auto find_index = [&](const char* key, double default_period_count) {
    const double value = GetValue(rope, key, 0.0);
    const double period_count = value != 0 ? value : default_period_count;
    return pair_count * std::log(original_position_count / (2 * std::numbers::pi * period_count)) /
           std::log(rope.at("rope_theta").get<double>());
  };
  double low = find_index("beta_fast", 32);
  double high = find_index("beta_slow", 1);
  // GetValue() doesn't apply: transformers reads a null truncate as false.
  if (const json truncate = rope.value("truncate", json(true));
      !truncate.is_null() && truncate.get<bool>()) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  // These bounds, and the width of an empty range, are those of transformers.
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pair_count - 1);
  const double range_width = high == low ? 0.001 : high - low;
  for (int index = 0; double& frequency : spec.rotary_frequencies) {
    frequency = std::lerp(frequency, frequency / factor,
                          std::clamp((index++ - low) / range_width, 0.0, 1.0));
  }
  spec.rotary_scale = ComputeYarnAttentionFactor(rope, factor);
}

}  // namespace

json GetRopeParameters(const json& config, const json& defaults) {
  const json scaling = GetValue(config, "rope_scaling", json());
  json rope = scaling.empty() ? GetValue(config, "rope_parameters", json::object()) : scaling;
  if (!rope.is_object() || std::ranges::any_of(rope, &json::is_object)) {
    throw UserError("the rotary parameters {} are not supported; give one set for all layers",
                    rope.dump());
  }
  for (const auto& entry : defaults.items()) {
    rope[entry.key()] = GetValue(rope, entry.key().c_str(), entry.value());
  }
  constexpr const char* kOriginalKey = "original_max_position_embeddings";
  if (const json count = GetValue(config, kOriginalKey, json()); !count.is_null()) {
    rope[kOriginalKey] = count;
  }
  return rope;
}

LayerSpec ComputeRotarySpec(const json& rope, const Architecture& architecture) {
  const double rotary_fraction = std::clamp(GetValue(rope, "partial_rotary_factor", 1.0), 0.0, 1.0);
  const auto rotary_dim = static_cast<int64_t>(architecture.head_dim * rotary_fraction);
  if (rotary_dim == 0 || rotary_dim % 2 != 0) {
    throw UserError("the rotary dimension must be even and positive, but is {} of head_dim = {}",
                    rotary_dim, architecture.head_dim);
  }
  LayerSpec spec;
  for (int64_t i = 0; i < rotary_dim; i += 2) {
    spec.rotary_frequencies.push_back(
        std::pow(rope.at("rope_theta").get<double>(), -static_cast<double>(i) / rotary_dim));
  }

  const auto rope_type =
      GetValue(rope, "rope_type", GetValue<std::string>(rope, "type", "default"));
  const auto max_position_count = static_cast<double>(architecture.max_position_count);
  const double original_position_count =
      GetValue(rope, "original_max_position_embeddings", max_position_count);
  if (rope_type == "linear") {
    for (double& frequency : spec.rotary_frequencies) frequency /= rope.at("factor").get<double>();
  } else if (rope_type == "llama3") {
    ApplyLlama3Scaling(rope, original_position_count, spec);
  } else if (rope_type == "yarn") {
    ApplyYarnScaling(rope, original_position_count, max_position_count, spec);
  } else if (rope_type != "default") {
    throw UserError(
        "rope_type = \"{}\" is not supported; use a model with default, linear, llama3 or yarn",
        rope_type);
  }
  const auto is_finite = [](double value) { return std::isfinite(value); };
  if (!std::ranges::all_of(spec.rotary_frequencies, is_finite) || !is_finite(spec.rotary_scale)) {
    throw UserError("the rotary parameters {} give a frequency or a scale that is not finite",
                    rope.dump());
  }
  return spec;
}

void SetRotarySpec(const json& rope, Architecture& architecture) {
  LayerSpec spec = ComputeRotarySpec(rope, architecture);
  architecture.rotary_frequencies = std::move(spec.rotary_frequencies);
  architecture.rotary_scale = spec.rotary_scale;
}

}  // namespace baton::hf_config
