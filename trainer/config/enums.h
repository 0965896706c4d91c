// The enum-valued config fields and their names in YAML, JSON and messages. kEnumNames is the
// single declaration of each name; its order is the order in help and error messages.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "data/options.h"
#include "model/memory_options.h"

namespace baton {

enum class DeviceKind { kCpu, kCuda };
// The compute type. Master weights and gradients are fp32, or fp64 with kFp64.
enum class Precision { kBf16, kFp32, kFp64, kFp8 };
enum class OptimizerKind { kAdamW, kMuon };
// The order of a pipeline's cells: 1F1B, 1F1B with deferred weight gradients, or layer by layer.
enum class PipelineSchedule { k1F1B, kZeroBubble, kWavefront };
// The planner's built-in machine profiles.
enum class ProfileKind { kCpu, kH100 };
// Whether a question ends with the GEN token, is continued as plain text, or is a user's message.
enum class PromptStyle { kMarked, kPlain, kChat };

template <typename Enum>
struct EnumName {
  Enum value;
  std::string_view name;
};

template <typename Enum>
inline constexpr auto kEnumNames = nullptr;

template <typename Enum>
concept NamedEnum = std::is_class_v<decltype(kEnumNames<Enum>)>;

template <>
inline constexpr auto kEnumNames<DeviceKind> =
    std::to_array<EnumName<DeviceKind>>({{DeviceKind::kCpu, "cpu"}, {DeviceKind::kCuda, "cuda"}});

template <>
inline constexpr auto kEnumNames<Precision> =
    std::to_array<EnumName<Precision>>({{Precision::kBf16, "bf16"},
                                        {Precision::kFp32, "fp32"},
                                        {Precision::kFp64, "fp64"},
                                        {Precision::kFp8, "fp8"}});

template <>
inline constexpr auto kEnumNames<OptimizerKind> = std::to_array<EnumName<OptimizerKind>>(
    {{OptimizerKind::kAdamW, "adamw"}, {OptimizerKind::kMuon, "muon"}});

template <>
inline constexpr auto kEnumNames<PipelineSchedule> =
    std::to_array<EnumName<PipelineSchedule>>({{PipelineSchedule::k1F1B, "1f1b"},
                                               {PipelineSchedule::kZeroBubble, "zero_bubble"},
                                               {PipelineSchedule::kWavefront, "wavefront"}});

template <>
inline constexpr auto kEnumNames<ProfileKind> = std::to_array<EnumName<ProfileKind>>(
    {{ProfileKind::kCpu, "cpu"}, {ProfileKind::kH100, "h100"}});

template <>
inline constexpr auto kEnumNames<PromptStyle> =
    std::to_array<EnumName<PromptStyle>>({{PromptStyle::kMarked, "marked"},
                                          {PromptStyle::kPlain, "plain"},
                                          {PromptStyle::kChat, "chat"}});

template <>
inline constexpr auto kEnumNames<MemoryMask> = std::to_array<EnumName<MemoryMask>>(
    {{MemoryMask::kCausal, "causal"}, {MemoryMask::kBlocks, "blocks"}});

template <>
inline constexpr auto kEnumNames<TuningKind> = std::to_array<EnumName<TuningKind>>(
    {{TuningKind::kFull, "full"}, {TuningKind::kLora, "lora"}, {TuningKind::kAdapter, "adapter"}});

template <>
inline constexpr auto kEnumNames<RenameMode> =
    std::to_array<EnumName<RenameMode>>({{RenameMode::kNone, "none"},
                                         {RenameMode::kNames, "names"},
                                         {RenameMode::kObjects, "objects"},
                                         {RenameMode::kPlaces, "places"},
                                         {RenameMode::kAll, "all"}});

template <>
inline constexpr auto kEnumNames<SeparatorStyle> = std::to_array<EnumName<SeparatorStyle>>(
    {{SeparatorStyle::kVaried, "varied"}, {SeparatorStyle::kSpace, "space"}});

template <>
inline constexpr auto kEnumNames<SpecialTokenMode> = std::to_array<EnumName<SpecialTokenMode>>(
    {{SpecialTokenMode::kText, "text"}, {SpecialTokenMode::kControl, "control"}});

template <>
inline constexpr auto kEnumNames<HaystackKind> =
    std::to_array<EnumName<HaystackKind>>({{HaystackKind::kRepeat, "repeat"},
                                           {HaystackKind::kNoise, "noise"},
                                           {HaystackKind::kNeedles, "needles"}});

template <>
inline constexpr auto kEnumNames<NeedleKeyType> = std::to_array<EnumName<NeedleKeyType>>(
    {{NeedleKeyType::kWords, "words"}, {NeedleKeyType::kUuids, "uuids"}});

template <>
inline constexpr auto kEnumNames<NeedleValueType> = std::to_array<EnumName<NeedleValueType>>(
    {{NeedleValueType::kNumbers, "numbers"}, {NeedleValueType::kUuids, "uuids"}});

template <NamedEnum Enum>
constexpr std::string_view GetEnumName(Enum value) {
  for (const auto& entry : kEnumNames<Enum>) {
    if (entry.value == value) return entry.name;
  }
  std::unreachable();
}

// Returns the enumerator whose name is exactly `name`, if there is one.
template <NamedEnum Enum>
constexpr std::optional<Enum> ParseEnum(std::string_view name) {
  for (const auto& entry : kEnumNames<Enum>) {
    if (entry.name == name) return entry.value;
  }
  return std::nullopt;
}

}  // namespace baton
