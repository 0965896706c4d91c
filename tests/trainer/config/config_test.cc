#include "base/random.h"
#include "tests/data/support.h"
#include "trainer/config/defaults.h"
#include "trainer/config/describe.h"
#include "trainer/config/parse.h"
#include "trainer/store/resume.h"
#include "trainer/sweep/trial_set.h"

namespace baton::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr const char* kYaml = R"(seed: 010
x-sizes: &sizes {layers: 2, width: 64}
model:
  <<: *sizes
  width: 96
  memory: {tokens: 4}

data:
  tasks: {QA3: 2, qa1: 1}
curriculum:
  segments: [1, 2, 4]
  steps: [1k, 2_000, 1M]
  promote_at: never
  mixed: No
train: {lr: 1e-4, bptt: Full, replay: True}
checkpoint.every: 1.5h
)";

Config ReadYaml(const std::string& yaml, const std::vector<std::string>& overrides = {}) {
  const TemporaryDirectory directory;
  return ReadConfig(directory.WriteFile("c.yaml", yaml), overrides);
}

TEST(Config, ParsesCommonSpellingsOfValues) {
  const Config config = ReadYaml(kYaml);
  EXPECT_EQ(config.seed, 10);
  EXPECT_EQ(config.model.shape.layer_count, 2);
  EXPECT_EQ(config.model.shape.hidden_size, 96);
  EXPECT_EQ(config.model.memory.token_count, 4);
  EXPECT_EQ(config.data.tasks, (TaskMix{{"qa1", 1}, {"qa3", 2}}));
  EXPECT_THAT(config.curriculum.steps.values, ElementsAre(1000, 2000, 1'000'000));
  EXPECT_EQ(config.curriculum.promote_at[2], kNever);
  EXPECT_FALSE(config.curriculum.mixed);
  EXPECT_EQ(config.train.lr[1], 1e-4);
  EXPECT_EQ(config.train.replay, true);
  EXPECT_EQ(config.checkpoint.every.seconds, 5400);
  EXPECT_THAT(CompareConfigs(config, ReadYaml(AddBomAndCrlf(kYaml))), IsEmpty());
  std::string with_cr = kYaml;
  std::ranges::replace(with_cr, '\n', '\r');
  EXPECT_THAT(CompareConfigs(config, ReadYaml(with_cr)), IsEmpty());
}

TEST(Config, ParsesEnumsAndOptionalsAndWritesThemBack) {
  const Config defaults;
  EXPECT_EQ(defaults.precision, kAuto);
  EXPECT_EQ(defaults.train.bptt, std::nullopt);
  const Config config = ReadYaml(
      "{precision: BF16, dist.schedule: zero_bubble, cuda_graphs: off, train.bptt: 3, "
      "data.margin: 0, device: Auto}");
  EXPECT_EQ(config.precision, Precision::kBf16);
  EXPECT_EQ(config.dist.schedule, PipelineSchedule::kZeroBubble);
  EXPECT_EQ(config.cuda_graphs, false);
  EXPECT_EQ(config.train.bptt, 3);
  EXPECT_EQ(config.data.margin, 0);
  EXPECT_EQ(config.device, kAuto);
  EXPECT_THAT(CompareConfigs(config, ParseConfig(ToYaml(config), "dump")), IsEmpty());
  EXPECT_USER_ERROR(ReadYaml("device: tpu"), "expected auto or cpu or cuda, not 'tpu'");
  EXPECT_USER_ERROR(ReadYaml("train.optimizer: auto"), "expected adamw or muon, not 'auto'");
  EXPECT_USER_ERROR(ReadYaml("train.bptt: 0"), "from 1 to 1000000, or full, not '0'");
}

TEST(Config, ParsesATaskMixForEachStage) {
  const Config config = ReadYaml(kYaml, {"curriculum.tasks=[QA1, 'qa3:2, qa1', All]"});
  EXPECT_THAT(config.curriculum.tasks.values,
              ElementsAre(TaskMix{{"qa1", 1}}, config.data.tasks, TaskMix()));
  EXPECT_THAT(CompareConfigs(config, ParseConfig(ToYaml(config), "dump")), IsEmpty());
  const Config single_mix = ReadYaml(kYaml, {"curriculum.tasks=['qa1,qa3']"});
  EXPECT_THAT(CompareConfigs(single_mix, ParseConfig(ToYaml(single_mix), "dump")), IsEmpty());
  EXPECT_USER_ERROR(ReadYaml(kYaml, {"curriculum.tasks={qa1: 1, qa2: 1, qa3: 2}"}), "not a map");
  EXPECT_USER_ERROR(ReadYaml(kYaml, {"curriculum.tasks=qa1,qa2,qa3"}),
                    "or ['qa1,qa2,qa3'] for one mix");
}

TEST(Config, ArgumentsOverrideTheFileWhichOverridesItsBase) {
  const TemporaryDirectory directory;
  directory.WriteFile("base/a.yaml", kYaml);
  const Config config = ReadConfig(
      directory.WriteFile("b.yaml", "extends: base/a.yaml\nseed: 3\nmodel: {layers: 5}"),
      {"seed=4", "curriculum.segments=2,3,9", "data.tasks={qa2:3,qa5}", "data.noise=/a #b: c"});
  EXPECT_EQ(config.seed, 4);
  EXPECT_EQ(config.model.shape.layer_count, 5);
  EXPECT_EQ(config.model.shape.hidden_size, 96);
  EXPECT_THAT(config.curriculum.segments.values, ElementsAre(2, 3, 9));
  EXPECT_EQ(FormatTasks(config.data.tasks), "qa2:3,qa5");
  EXPECT_EQ(config.data.noise, "/a #b: c");
  EXPECT_USER_ERROR(ReadConfig(directory.WriteFile("c.yaml", "extends: c.yaml"), {}), "cycle");
}

TEST(Config, ErrorsNameTheFileAndLine) {
  EXPECT_USER_ERROR(ReadYaml("seed: 1\ntrain:\n  batchh: 4"),
                    "c.yaml:3: unknown key 'train.batchh'; did you mean 'train.batch'?");
  EXPECT_USER_ERROR(ReadYaml("extend: a"), "did you mean 'extends'?");
  EXPECT_USER_ERROR(ReadYaml("\nextends: a"), "c.yaml:2: there is no");
  EXPECT_USER_ERROR(ReadYaml("lr: 1"), "did you mean 'train.lr'?");
  EXPECT_USER_ERROR(ReadYaml("train: {lr: 1}\n\ntrain.lr: 2"), "c.yaml:3: train.lr is set twice");
  EXPECT_USER_ERROR(ReadYaml("seed: 1\nseed: 2"), "c.yaml:2: seed is set twice");
  EXPECT_USER_ERROR(ReadYaml("train:\n  batch: 0"),
                    "c.yaml:2: train.batch: expected a whole number");
  EXPECT_USER_ERROR(ReadYaml("train: {lr: .nan}"), "train.lr");
  EXPECT_USER_ERROR(ReadYaml("\n{seed: 1},"), "c.yaml:2: not valid YAML");
  EXPECT_USER_ERROR(ReadYaml("", {"curriculum.segments=[1],"}), "not valid YAML");
  EXPECT_USER_ERROR(ReadYaml("train: [1"), "not valid YAML");
  EXPECT_USER_ERROR(ReadYaml("", {"train.lr=[1,2]"}),
                    "has 2 values, but curriculum.segments has 7");
  EXPECT_USER_ERROR(ReadYaml("", {"curriculum.steps=2,500"}), "a number or a list");
  EXPECT_USER_ERROR(ReadYaml("train:\n\tbatch: 4"), "line 2 is indented with a tab");
  EXPECT_USER_ERROR(ReadYaml("\xFF\xFEs"), "is UTF-16");
  EXPECT_USER_ERROR(ReadYaml("seed: " + std::string(99999, '[')), "not valid YAML");
  EXPECT_USER_ERROR(ReadYaml(std::string(2 << 20, '#')), "larger than the limit");
  EXPECT_USER_ERROR(ReadYaml(" \n"), "c.yaml is empty");
  EXPECT_USER_ERROR(ReadYaml("", {"seed"}), "key=value");
}

TEST(Config, RejectsAmbiguousValues) {
  EXPECT_USER_ERROR(ReadYaml("checkpoint.every: 10M"), "minutes or millions of steps");
  EXPECT_USER_ERROR(ReadYaml("curriculum.steps: 5.000"), "a decimal fraction or thousands");
  EXPECT_USER_ERROR(ReadYaml("curriculum.steps: 1,5k"), "a number or a list");
  for (const char* value : {"1,5e-3", "0,001", "1e-3,2,5e-4"})
    EXPECT_USER_ERROR(ReadYaml("", {std::string("train.lr=") + value}), "use a decimal point");
  for (const char* argument : {"data.text=", "model.pretrained= ", "data={records: }"})
    EXPECT_USER_ERROR(ReadYaml("", {argument}), "has no value");
  EXPECT_USER_ERROR(ReadYaml("", {"data.noise=/books/\xff\x7f"}), "is not UTF-8");
  EXPECT_EQ(ReadYaml("data.text: a", {R"(data.text="")"}).data.text_paths, PathMix());
}

TEST(Config, ErrorsNameBothLinesTheLimitAndOnlySimilarKeys) {
  EXPECT_USER_ERROR(ReadYaml("train: {lr: 1}\n\ntrain.lr: 2"), "on lines 1 and 3");
  EXPECT_USER_ERROR(ReadYaml("train: &a {<<: *a}"), "limit of 16");
  EXPECT_USER_ERROR(ReadYaml("eval.temperature: 1"),
                    "there are eval.batch, eval.max_answer, eval.prompt");
}

TEST(Config, StoredRunKeepsLegacyDefaultsUnlessAKeyIsExplicit) {
  const Config stored = ParseStoredConfig("{model.tuning.kind: lora, train.lr: auto}", "old");
  EXPECT_EQ(stored.train.lr[0], 1e-5);
  Config resumed = ReadYaml("model.tuning.kind: lora");
  EXPECT_TRUE(resumed.model.memory.rescales_memory);
  Config branch = resumed;
  KeepStoredDefaults(stored, Continuation::kResume, resumed);
  EXPECT_THAT(CompareConfigs(stored, resumed), IsEmpty());
  KeepStoredDefaults(stored, Continuation::kBranch, branch);
  EXPECT_FALSE(branch.model.memory.rescales_memory);
  EXPECT_EQ(branch.data.version, kDataVersion);
  Config explicit_config = ReadYaml("{model.tuning.kind: lora, curriculum.promote_at: auto}");
  KeepStoredDefaults(stored, Continuation::kResume, explicit_config);
  EXPECT_EQ(CompareConfigs(stored, explicit_config).at(0).ToString(),
            "curriculum.promote_at was 0.98 and is now auto");
}

TEST(Config, LoraTargetsAreASetOfNamesThatRequiresLora) {
  const Config config = ReadYaml("model.tuning: {kind: lora, targets: [v_proj, q_proj, v_proj]}");
  EXPECT_EQ(config.model.tuning.targets, (std::vector<std::string>{"q_proj", "v_proj"}));
  EXPECT_THAT(CompareConfigs(config, ParseStoredConfig(ToYaml(config), "stored")), IsEmpty());
  EXPECT_THAT(CompareConfigs(config, ReadYaml("model.tuning.kind: lora",
                                              {"model.tuning.targets=q_proj,v_proj"})),
              IsEmpty());
  EXPECT_THAT(ReadYaml("model.tuning.targets: [all]").model.tuning.targets, IsEmpty());
  EXPECT_USER_ERROR(ReadYaml("model.tuning: {kind: adapter, targets: qkv}"), "would ignore it");
  for (const std::string targets : {"[]", "'q_proj,'", "'.*proj'"}) {
    EXPECT_USER_ERROR(ReadYaml("model.tuning: {kind: lora, targets: " + targets + "}"),
                      "model.tuning.targets");
  }
}

TEST(Config, StoredLoraWithoutTargetsKeepsTheFusedQkv) {
  const std::vector<std::string> qkv = {"qkv"};
  const Config stored = ParseStoredConfig("{model.tuning.kind: lora, data.version: 2}", "0.6.0");
  EXPECT_EQ(stored.model.tuning.targets, qkv);
  EXPECT_THAT(ParseStoredConfig("seed: 1", "0.5.0").model.tuning.targets, IsEmpty());
  const Config new_run = ReadYaml("model.tuning.kind: lora");
  EXPECT_THAT(ParseStoredConfig(ToYaml(new_run), "new").model.tuning.targets, IsEmpty());
  EXPECT_FALSE(ComputeStageSignatures(stored, {}).front().contains("targets"));
  EXPECT_TRUE(ComputeStageSignatures(new_run, {}).front().contains("targets=all"));
  for (const Continuation continuation : {Continuation::kResume, Continuation::kBranch}) {
    Config requested = new_run;
    KeepStoredDefaults(stored, continuation, requested);
    EXPECT_EQ(requested.model.tuning.targets, qkv);
    requested = ReadYaml("model.tuning: {kind: lora, targets: all}");
    KeepStoredDefaults(stored, continuation, requested);
    EXPECT_THAT(requested.model.tuning.targets, IsEmpty());
  }
}

TEST(Config, ValidateLengthsTakesEverySpellingAndIsInNoSignature) {
  for (const char* value : {"[5, 512, 4000:20, 16 Segments]", "5, 512, 4K:20,16seg"}) {
    const Config config = ReadYaml(std::format("curriculum.validate_lengths: {}", value));
    EXPECT_EQ(config.curriculum.validate_lengths, "5, 512, 4k:20, 16seg");
    EXPECT_THAT(CompareConfigs(config, ParseStoredConfig(ToYaml(config), "stored")), IsEmpty());
    EXPECT_EQ(ComputeStageSignatures(config, {}), ComputeStageSignatures(Config(), {}));
  }
  for (const char* value : {"[]", "None"}) {
    const Config config = ReadYaml(std::format("curriculum.validate_lengths: {}", value));
    EXPECT_EQ(config.curriculum.validate_lengths, "");
  }
  EXPECT_USER_ERROR(ReadYaml("curriculum.validate_lengths: 4,000"), "could be one number");
  EXPECT_USER_ERROR(ReadYaml("curriculum.validate_lengths: [4k:0]"), ":1: curriculum.validate_l");
}

TEST(Config, ABranchKeepsTheLegacyDefaultsOfItsMemoryOnly) {
  const Config stored = ParseStoredConfig("model.memory: {kind: xl, cache: 8}", "0.5.0");
  Config same = ReadYaml("seed: 2"), other = ReadYaml("model.memory.kind: camelot");
  const Config new_run = other;
  KeepStoredDefaults(stored, Continuation::kBranch, same);
  KeepStoredDefaults(stored, Continuation::kBranch, other);
  EXPECT_EQ(same.model.memory.kind, "xl");
  EXPECT_EQ(same.model.memory.cache_length, 8);
  EXPECT_EQ(same.model.memory.sink_count, 0);
  EXPECT_THAT(CompareConfigs(new_run, other),
              ElementsAre(testing::Field(&ConfigDifference::key, "model.segment"),
                          testing::Field(&ConfigDifference::key, "data.join_documents")));
}

TEST(Config, SignaturesOmitDefaultsAndEnvironmentKeys) {
  // Stored sweeps have directories that are named after this text.
  const std::string yaml = "curriculum.segments: 2";
  const std::vector<std::string> expected = {"curriculum.segments=2\nlast stage\n"};
  EXPECT_EQ(ComputeStageSignatures(ReadYaml(yaml), {}), expected);
  for (const std::string key : {"train.replay_layers", "train.offload", "dist.shard_weights"}) {
    const Config config = ReadYaml(yaml, {key + "=true"});
    EXPECT_EQ(ComputeStageSignatures(config, {}), expected) << key;
    EXPECT_TRUE(ComputeStageSignatures(config, {key}).front().contains(key + "=true"));
  }
}

TEST(Config, DigestYamlOmitsAddedKeysThatKeepTheEarlierBehavior) {
  const Config stored = ParseStoredConfig("{model.tuning.kind: lora, data.version: 2}", "stored");
  for (const Config& config : {Config(), stored}) {
    Config spelled_out = config;
    ApplyOverrides(spelled_out, {"model.memory={slots: 10000, threshold: 0.93, layers: all}"});
    std::string expected = ToYaml(spelled_out);
    for (const char* name :
         {" targets:", " replay_layers:", " offload:", " shard_weights:", " window:", " sink:",
          " memory_lr:", " key_symbols:", " value_symbols:", " freeze_backbone:",
          " join_documents:", " chat_template:", " haystack:", " needles:", " key_type:",
          " value_type:", " chains:", " hops:", " validate_lengths:"}) {
      const size_t line_start = expected.rfind('\n', expected.find(name));
      expected.erase(line_start, expected.find('\n', line_start + 1) - line_start);
    }
    const size_t fields_start = expected.find("  fields:");
    expected.erase(fields_start, expected.find("  symbols:") - fields_start);
    EXPECT_EQ(ToDigestYaml(config), expected);
    EXPECT_EQ(ParseConfig(ToDigestYaml(config), "digest").explicit_keys.size(), 88U)
        << "add each new key to kAddedKeys in ToDigestYaml()";
  }
  EXPECT_TRUE(ToDigestYaml(ReadYaml("model.tuning.kind: lora")).contains("targets: all"));
  EXPECT_TRUE(ToDigestYaml(ReadYaml("train.offload: true")).contains("offload: true"));
  EXPECT_TRUE(ToDigestYaml(ReadYaml("data.tasks: text")).contains("join_documents: false"));
}

TEST(Config, DataPathsTakeWeightsInEverySpelling) {
  const PathMix expected = {{"/data/web/*.jsonl.zst", 3}, {"/usr", 1}};
  for (const char* value : {"{/data/web/*.jsonl.zst: 3, /usr/: 1}",
                            "['/data/web/*.jsonl.zst:3', /usr]", "/data/web/*.jsonl.zst:3, /usr"}) {
    const Config config = ReadYaml("seed: 1", {std::format("data.text={}", value)});
    EXPECT_EQ(config.data.text_paths, expected) << value;
    EXPECT_EQ(ParseStoredConfig(ToYaml(config), "stored").data, config.data) << value;
  }
  EXPECT_USER_ERROR(ReadYaml("data.records: {/a: 0, /b: 1}"), "/a's weight");
  EXPECT_USER_ERROR(ReadYaml("data.records: [/a, /a/]"), "/a is listed twice");
}

TEST(Config, ADataPathMayHaveCommasAndColons) {
  const TemporaryDirectory directory;
  const std::string existing_path = directory.WriteFile("notes, part:2", "text");
  for (const std::string& path : std::vector<std::string>{existing_path, "/moved/dump_10:00",
                                                          "/moved/dump:2", "/moved/a,b/*.jsonl"}) {
    const Config config = ReadYaml("seed: 1", {"data.text=" + path});
    EXPECT_EQ(config.data.text_paths, PathMix{{path}});
    EXPECT_EQ(ParseStoredConfig(ToYaml(config), "stored").data.text_paths, PathMix{{path}});
  }
}

TEST(Config, FieldNamesIgnoreLetterCase) {
  EXPECT_EQ(ReadYaml("data.fields: {text: Body}", {"data.fields.label=Stars"}).data.fields,
            (FieldNames{.text = "body", .label = "stars"}));
}

TEST(Config, OnlyStoredRunsAndTheirBranchesOnTheSameCorpusJoinDocuments) {
  const Config stored = ParseStoredConfig("{data.text: /a, data.version: 2}", "stored");
  const auto joins_documents = [&](const char* yaml, Continuation continuation) {
    Config config = ReadYaml(yaml);
    EXPECT_FALSE(config.data.joins_documents);
    KeepStoredDefaults(stored, continuation, config);
    return config.data.joins_documents;
  };
  EXPECT_TRUE(joins_documents("data.text: /moved", Continuation::kResume));
  EXPECT_TRUE(joins_documents("data.text: [/a, /b]", Continuation::kBranch));
  EXPECT_FALSE(joins_documents("data.text: /b", Continuation::kBranch));
  EXPECT_FALSE(joins_documents("data: {text: /a, join_documents: false}", Continuation::kBranch));
}

TEST(Config, ASweepClearsLoraTargetsInTrialsWithoutLora) {
  const TemporaryDirectory directory;
  const auto build_trials = [&](const std::string& kinds) {
    const std::string yaml =
        "model.tuning.targets: q_proj\nsweep: {vary: {model.tuning.kind: " + kinds + "}}";
    return BuildTrialSet(directory.WriteFile("sweep.yaml", yaml), {}, "").trials;
  };
  const std::vector<Trial> trials = build_trials("[lora, adapter]");
  ASSERT_EQ(trials.size(), 2U);
  EXPECT_THAT(trials[0].config.model.tuning.targets, ElementsAre("q_proj"));
  EXPECT_THAT(trials[1].config.model.tuning.targets, IsEmpty());
  EXPECT_USER_ERROR(build_trials("[full, adapter]"), "would ignore it");
}

TEST(Config, MutatedYamlIsRejectedOrRoundTrips) {
  Rng rng(1);
  int accepted_count = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const std::string yaml = MutateText(kYaml, " \n:,-[]{}&*#'\"019.ekM", rng);
    Config config;
    try {
      config = ParseConfig(yaml, "text");
    } catch (const UserError&) {
      continue;
    }
    ++accepted_count;
    ASSERT_THAT(CompareConfigs(config, ParseConfig(ToYaml(config), "dump")), IsEmpty()) << yaml;
  }
  EXPECT_GT(accepted_count, 100);
}

TEST(Resume, AcceptsOnlyChangesThatDoNotAffectCompletedSteps) {
  const Config saved = ReadYaml(kYaml);
  const auto get_changes = [&](const std::vector<std::string>& overrides, int64_t stage) {
    return CheckResumeChanges(saved, ReadYaml(kYaml, overrides), stage);
  };
  EXPECT_THAT(get_changes({}, 2), IsEmpty());
  EXPECT_EQ(get_changes({"checkpoint.keep=9"}, 2).at(0).ToString(),
            "checkpoint.keep was 3 and is now 9");
  EXPECT_EQ(get_changes({"curriculum.segments=1,2,4,8", "curriculum.steps=9"}, 2).size(), 2);
  EXPECT_EQ(get_changes({"train.lr=1e-4,1e-4,1e-5"}, 1).size(), 1);
  EXPECT_USER_ERROR(get_changes({"train.lr=1e-4,1e-4,1e-5"}, 2), "train.lr was 0.0001 and is now");
  EXPECT_USER_ERROR(get_changes({"curriculum.segments=1,2", "curriculum.steps=9"}, 2), "segments");
  EXPECT_USER_ERROR(get_changes({"model.width=128"}, 0), "model.width was 96 and is now 128");
  EXPECT_USER_ERROR(get_changes({"seed=2"}, 0), "seed");
}

}  // namespace
}  // namespace baton::test
