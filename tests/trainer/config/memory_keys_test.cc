#include <format>
#include <map>
#include <ranges>

#include "tests/data/support.h"
#include "trainer/config/defaults.h"
#include "trainer/config/describe.h"
#include "trainer/config/legacy_memory.h"
#include "trainer/config/memory_fields.h"
#include "trainer/config/parse.h"
#include "trainer/sweep/trial_set.h"

namespace baton::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// Returns the config whose model.memory section has the YAML `entries`.
Config ParseMemory(const std::string& entries) {
  return ParseConfig("model.memory: {" + entries + "}", "test");
}

// Returns that config as Baton 0.6.0 stored it.
Config ParseLegacyMemory(const std::string& kind, const std::string& layers = "all") {
  return ParseStoredConfig(
      std::format("{{data.version: 2, model.memory: {{kind: {}, slots: 10000, threshold: 0.93, "
                  "layers: {}}}}}",
                  kind, layers),
      "0.6.0");
}

std::string ComputeSignature(const Config& config) { return ComputeStageSignatures(config, {})[0]; }

TEST(MemoryKeys, KindIsAListWithoutDuplicatesOrNone) {
  for (const std::string kinds : {"[RMT, armt]", "'rmt, armt'"})
    EXPECT_EQ(ParseMemory("kind: " + kinds).model.memory.kind, "rmt,armt");
  EXPECT_USER_ERROR(ParseMemory("kind: [rmt, armt, rmt]"), "has rmt twice");
  EXPECT_USER_ERROR(ParseMemory("kind: [rmt, none]"), "leave none out");
  for (const std::string kinds : {"[]", "'rmt,'", "[rmt, lstm]"})
    EXPECT_USER_ERROR(ParseMemory("kind: " + kinds), "expected armt or camelot");
  Config frozen = ParseConfig("model: {memory.kind: [xl, rmt], tuning.kind: lora}", "test");
  ResolveDependentDefaults(frozen);
  EXPECT_TRUE(frozen.model.memory.rescales_memory);
}

TEST(MemoryKeys, SinkIsACountOrABoolean) {
  const std::map<std::string, std::optional<int64_t>> expected_counts = {
      {"auto", kAuto}, {"True", kDefaultSinkCount}, {"off", 0}, {"1", 1}, {"7", 7}};
  for (const auto& [text, expected_count] : expected_counts) {
    const Config config = ParseMemory("sink: " + text);
    EXPECT_EQ(config.model.memory.sink_count, expected_count) << text;
    EXPECT_EQ(ParseStoredConfig(ToYaml(config), "dump").model.memory.sink_count, expected_count);
  }
  EXPECT_USER_ERROR(ParseMemory("sink: -1"), "from 0 to 4096, true, false, or auto");
}

TEST(MemoryKeys, DeclaredKeysAreParsedAndCompared) {
  const Config config = ParseMemory("kind: [armt, camelot], correction: no, lookup: KEY");
  EXPECT_FALSE(config.model.memory.GetValue<bool>("correction"));
  EXPECT_EQ(config.model.memory.GetValue<std::string>("lookup"), "key");
  EXPECT_THAT(CompareConfigs(config, ParseStoredConfig(ToYaml(config), "dump")), IsEmpty());
  const auto differences = CompareConfigs(ParseMemory("kind: [armt, camelot]"), config);
  ASSERT_EQ(differences.size(), 2U);
  EXPECT_EQ(differences[0].change_policy, ChangePolicy::kModel);
  EXPECT_EQ(differences[1].ToString(), "model.memory.lookup was query and is now key");
  EXPECT_EQ(differences[1].change_policy, ChangePolicy::kFixed);
  EXPECT_USER_ERROR(ParseMemory("lookup: value"), "model.memory.lookup: expected query or key");
  EXPECT_USER_ERROR(ParseMemory("neighbors: 0"), "expected a whole number from 1");
  EXPECT_USER_ERROR(ParseMemory("neighbours: 2"), "did you mean 'model.memory.neighbors'?");
}

TEST(MemoryKeys, TheKeysOfOtherKindsHaveNoEffect) {
  const Config config = ParseMemory("correction: false");
  EXPECT_FALSE(ToYaml(config).contains("correction"));
  EXPECT_EQ(ToDigestYaml(config), ToDigestYaml(Config()));
  EXPECT_THAT(CompareConfigs(config, Config()), IsEmpty());
  EXPECT_THAT(DescribeUnusedMemoryKeys(config, config.explicit_keys),
              ElementsAre("model.memory.correction needs model.memory.kind=armt"));
}

TEST(MemoryKeys, ASweepTrainsTrialsThatDifferInAnUnusedKeyOnce) {
  const TemporaryDirectory directory;
  const std::string yaml =
      "sweep: {vary: {model.memory.kind: [rmt, [rmt, armt]], "
      "model.memory.correction: [true, false]}}";
  const std::vector<Trial> trials =
      BuildTrialSet(directory.WriteFile("sweep.yaml", yaml), {}, "").trials;
  ASSERT_EQ(trials.size(), 5U);
  EXPECT_EQ(trials[0].shared_stage_count, Config().stage_count());
  EXPECT_THAT(trials | std::views::transform(&Trial::parent_index) | std::ranges::to<std::vector>(),
              ElementsAre(-1, 0, 0, -1, -1));
  EXPECT_EQ(trials[4].config.model.memory.kind, "rmt,armt");
}

TEST(LegacyMemory, DigestsAreEqualExactlyIfTheMemoriesAre) {
  const auto is_legacy = [](const std::string& kind, const std::string& entries) {
    const Config stored = ParseLegacyMemory(kind);
    const Config config = ParseMemory("kind: " + kind + entries);
    const bool has_equal_digest = ToDigestYaml(stored) == ToDigestYaml(config);
    EXPECT_EQ(ComputeSignature(stored) == ComputeSignature(config), has_equal_digest);
    return has_equal_digest;
  };
  EXPECT_TRUE(is_legacy("none", ""));
  EXPECT_TRUE(is_legacy("armt", ", sink: false"));
  EXPECT_TRUE(is_legacy("xl", ", sink: 0"));
  EXPECT_TRUE(is_legacy("camelot", ", lookup: key"));
  EXPECT_FALSE(is_legacy("xl", ""));
  EXPECT_FALSE(is_legacy("camelot", ", slots: 10000, threshold: 0.93, layers: all"));
  for (const char* entry : {", sink: true", ", window: true", ", layers: 1", ", correction: false"})
    EXPECT_FALSE(is_legacy("armt", entry)) << entry;
  // With these kinds, auto isn't all.
  for (const std::string kind : {"camelot", "titans"}) {
    EXPECT_NE(ComputeSignature(ParseMemory("kind: " + kind)),
              ComputeSignature(ParseMemory("layers: all, kind: " + kind)));
  }
}

TEST(LegacyMemory, TheOriginalCommandKeepsTheStoredMemory) {
  for (const std::string kind : {"rmt", "xl", "camelot", "armt"}) {
    for (const Continuation continuation : {Continuation::kResume, Continuation::kBranch}) {
      // A resumed run stores its config again.
      const Config stored = ParseStoredConfig(ToYaml(ParseLegacyMemory(kind, "1")), "resumed");
      EXPECT_EQ(stored.model.memory.layer_indices->empty(), kind == "armt");
      EXPECT_EQ(FormatLegacyMemoryOverride(stored.model.memory), "");
      Config requested = ParseMemory("layers: 1, kind: " + kind);
      KeepStoredDefaults(stored, continuation, requested);
      EXPECT_THAT(CompareConfigs(stored, requested), IsEmpty()) << kind;
    }
  }
  Config requested = ParseMemory("kind: xl, sink: auto");
  KeepStoredDefaults(ParseLegacyMemory("xl"), Continuation::kResume, requested);
  EXPECT_EQ(requested.model.memory.sink_count, kAuto);
  const Config new_run = ParseStoredConfig(ToYaml(ParseMemory("kind: armt, layers: 1")), "new");
  EXPECT_THAT(*new_run.model.memory.layer_indices, ElementsAre(1));
}

TEST(MemoryKeys, BranchThatLeavesTheLookupByKeyDropsItsDefaults) {
  Config requested = ParseMemory("kind: camelot, lookup: query, slots: 10000");
  KeepStoredDefaults(ParseLegacyMemory("camelot"), Continuation::kBranch, requested);
  EXPECT_EQ(requested.model.memory.slot_count, 10000);
  EXPECT_EQ(requested.model.memory.similarity_threshold, kAuto);
  EXPECT_EQ(requested.model.memory.layer_indices, kAuto);
}

}  // namespace
}  // namespace baton::test
