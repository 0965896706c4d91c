// The task `text` on separate documents, and on several corpora.
#include <format>
#include <map>
#include <numeric>
#include <set>

#include "base/files.h"
#include "data/corpus/corpus_listing.h"
#include "data/corpus/trained_overlap.h"
#include "data/mix.h"
#include "tests/data/support.h"

namespace baton::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

class TextTaskTest : public testing::Test {
 protected:
  // Document `id` is "<ID>" repeated, where ID has three digits. A byte is a token.
  static std::string MakeDocument(int id, size_t size_bytes) {
    std::string text;
    while (text.size() < size_bytes) text += std::format("<{:03}>", id);
    return text;
  }
  // Writes the documents [first_id, end_id) as JSON Lines, and returns the path.
  std::string WriteDocuments(
      std::string_view name, int first_id, int end_id,
      const std::function<size_t(int)>& get_size = [](int) { return 100; }) {
    std::string lines;
    for (int id = first_id; id < end_id; ++id)
      lines += std::format("{{\"text\": \"{}\"}}\n", MakeDocument(id, get_size(id)));
    return scratch_.WriteFile(name, lines);
  }
  std::string DecodeSample(const Sample& sample) const {
    return tokenizer_.Decode(sample.ReadAllTokens());
  }
  // Fails unless the sample lies within one document.
  int GetDocumentId(const Sample& sample) const {
    std::string text = DecodeSample(sample);
    if (text.starts_with(kGenToken)) text.erase(0, kGenToken.size());
    if (text.ends_with(kEosToken)) text.resize(text.size() - kEosToken.size());
    const int id = std::stoi(text.substr(text.find('<') + 1));
    EXPECT_THAT(MakeDocument(id, text.size() + 5), HasSubstr(text));
    return id;
  }

  TrainingData OpenTraining(const PreparationOptions& preparation = {}) const {
    return {options_, tokenizer_, special_tokens_, nullptr, preparation};
  }
  TrainingData OpenBranch(const DocumentSet& trained_documents) const {
    return {options_, tokenizer_, special_tokens_, &trained_documents};
  }
  // Returns a full set whose largest entries are the first `count` of `documents`.
  static DocumentSet MakeFullSet(const DocumentSet& documents, size_t count) {
    std::vector<uint64_t> hashes(DocumentSet::kMaxSize - count);
    std::ranges::iota(hashes, 0);
    DocumentSet full_set = documents;
    full_set.Insert(hashes);
    return full_set;
  }
  TestData OpenTest(const DocumentSet* trained_documents = nullptr) const {
    return {options_, tokenizer_, special_tokens_, DatasetMode::kTest, {}, trained_documents};
  }
  std::multiset<int> DrawTrainingIds(const TrainingData& data, const StageSampling& stage,
                                     int count) const {
    std::multiset<int> ids;
    for (int index = 0; index < count; ++index)
      ids.insert(GetDocumentId(data.MakeTrainingSample(stage, 1, 0, index)));
    return ids;
  }
  std::vector<int> ListValidationIds(const TrainingData& data, const StageSampling& stage) const {
    std::vector<int> ids(data.CountValidationSamples(stage, "text", 9999));
    for (int index = 0; index < std::ssize(ids); ++index)
      ids[index] = GetDocumentId(data.MakeValidationQuestion(stage, "text", index).prompt);
    return ids;
  }
  std::multiset<int> ListTestIds(const TestData& data, int64_t length) const {
    std::multiset<int> ids;
    for (int index = 0; index < data.GetCoverage("text", length).fitting_count; ++index)
      ids.insert(GetDocumentId(data.MakeQuestion("text", length, index).prompt));
    return ids;
  }

  TemporaryDirectory scratch_;
  DataOptions options_{.tasks = ParseTasks("text"),
                       .cache_directory = scratch_.path() / "cache",
                       .text_paths = {{scratch_.path() / "a"}}};
  Tokenizer tokenizer_ = MakeByteTokenizer();
  SpecialTokens special_tokens_ = FindSpecialTokens(tokenizer_);
};

TEST_F(TextTaskTest, ShortDocumentIsOneSampleBetweenBosAndEos) {
  WriteDocuments("a/train.jsonl", 0, 50);
  for (const bool has_bos : {false, true}) {
    if (has_bos) special_tokens_.bos = special_tokens_.gen;
    const Sample sample = OpenTraining().MakeTrainingSample({64, 8}, 1, 0, 0);
    EXPECT_EQ(DecodeSample(sample),
              std::format("{}{}{}", has_bos ? kGenToken : "",
                          MakeDocument(GetDocumentId(sample), 100), kEosToken));
    EXPECT_EQ(sample.label_count(), sample.size() - 1);
  }
  TrainingData data = OpenTraining();
  data.AddStageNotes({{64, 8}});
  EXPECT_THAT(data.notes().back(), HasSubstr("set data.join_documents"));
}

TEST_F(TextTaskTest, EligibleDocumentsContributeInProportionToTheirTokens) {
  constexpr std::array<size_t, 4> kSizes = {20, 50, 200, 800};
  WriteDocuments("a/train.jsonl", 0, 200, [&](int id) { return kSizes[id % 4]; });
  TrainingData data = OpenTraining();
  const StageSampling stage{40, 2, false};
  std::map<int, double> label_counts;
  for (int index = 0; index < 40'000; ++index) {
    const Sample sample = data.MakeTrainingSample(stage, 1, 0, index);
    const int id = GetDocumentId(sample);
    ASSERT_EQ(sample.label_count(), std::min<size_t>(kSizes[id % 4], 80));
    label_counts[id] += static_cast<double>(sample.label_count());
  }
  std::array<double, 4> labels{}, tokens{};
  for (const auto& [id, count] : label_counts) {
    labels[id % 4] += count;
    tokens[id % 4] += static_cast<double>(kSizes[id % 4]);
  }
  EXPECT_EQ(labels[0], 0);
  for (const int size_index : {1, 2})
    EXPECT_NEAR(labels[size_index] / tokens[size_index] / (labels[3] / tokens[3]), 1, 0.06);
  const int64_t short_count = 180 - std::ssize(label_counts);
  data.AddStageNotes({stage});
  EXPECT_THAT(data.notes().back(),
              testing::AllOf(HasSubstr(std::format("{} of 180 training", short_count)),
                             HasSubstr(std::format("with {} of", 20 * short_count))));
}

TEST_F(TextTaskTest, OneLongDocumentDoesNotFillALongStage) {
  WriteDocuments("a/train.jsonl", 0, 300, [](int id) { return id < 2 ? 1000 : 100; });
  const std::multiset<int> ids = DrawTrainingIds(OpenTraining(), {100, 9, false}, 1000);
  EXPECT_LT(ids.count(0) + ids.count(1), 50);
}

TEST_F(TextTaskTest, ValidationHoldsOutWholeDocumentsAndStartsAtTheirBeginning) {
  WriteDocuments("a/train/1.jsonl", 0, 100);
  WriteDocuments("a/train/2.jsonl", 0, 100);
  const TrainingData data = OpenTraining();
  const std::multiset<int> trained = DrawTrainingIds(data, {33, 1}, 2000);
  const std::vector<int> held_out = ListValidationIds(data, {33, 1});
  ASSERT_EQ(held_out.size(), 30);
  EXPECT_EQ(std::set(held_out.begin(), held_out.begin() + 10).size(), 10);
  for (const auto [index, id] : std::views::enumerate(held_out)) {
    EXPECT_FALSE(trained.contains(id));
    EXPECT_EQ(
        DecodeSample(data.MakeValidationQuestion({33, 1}, "text", index).prompt).starts_with('<'),
        index < 10);
  }
  EXPECT_EQ(data.documents().hashes().size(), 90 + 1);  // One identifies the hold-out.
}

TEST_F(TextTaskTest, FewDocumentsHoldOutTheirTails) {
  for (const char* name : {"a/train/1.txt", "a/train/2.txt"})
    scratch_.WriteFile(name, std::string(900, name[8]) + std::string(99, 'v'));
  const TrainingData data = OpenTraining();
  for (int index = 0; index < 200; ++index)
    EXPECT_FALSE(DecodeSample(data.MakeTrainingSample({50, 2}, 1, 0, index)).contains('v'));
  EXPECT_EQ(DecodeSample(data.MakeValidationQuestion({50, 2}, "text", 1).prompt),
            std::string(99, 'v').append(kEosToken));
}

TEST_F(TextTaskTest, TestUsesLongEnoughDocumentsThatWereNeverTrainedOn) {
  WriteDocuments("a/train.jsonl", 0, 30);
  WriteDocuments("a/test.jsonl", 29, 34, [](int id) { return id < 32 ? 100 : 250; });
  EXPECT_THAT(ListTestIds(OpenTest(), 100), testing::ElementsAre(30, 31, 32, 32, 33, 33));
  EXPECT_THAT(ListTestIds(OpenTest(), 101), testing::ElementsAre(32, 32, 33, 33));
  EXPECT_THAT(OpenTest().notes(), Contains(HasSubstr("1 of 5 test documents")));
  WriteDocuments("a/train.jsonl", 0, 31);
  const DocumentSet trained_documents = OpenTraining().documents();
  WriteDocuments("a/train.jsonl", 0, 20);
  EXPECT_THAT(ListTestIds(OpenTest(&trained_documents), 100),
              testing::ElementsAre(31, 32, 32, 33, 33));
}

TEST_F(TextTaskTest, MixesCorporaByWeightAndExcludesEachOthersTrainingDocuments) {
  WriteDocuments("a/train.jsonl", 0, 300);
  WriteDocuments("a/test.jsonl", 590, 630);
  WriteDocuments("b/train.jsonl", 300, 600);
  WriteDocuments("b/test.jsonl", 700, 720);
  options_.text_paths = {{scratch_.path() / "a", 3}, {scratch_.path() / "b", 1}};
  const TrainingData data = OpenTraining();
  const auto count_below = [](const auto& ids, int end_id) {
    return std::ranges::count_if(ids, [&](int id) { return id < end_id; });
  };
  EXPECT_NEAR(count_below(DrawTrainingIds(data, {100, 1}, 2000), 300), 1500, 70);
  const std::vector<int> held_out = ListValidationIds(data, {100, 1});
  for (const int count : {4, 20, 100})
    EXPECT_EQ(count_below(std::span(held_out).first(count), 300), count * 3 / 4);
  const std::multiset<int> tested = ListTestIds(OpenTest(), 100);
  EXPECT_EQ(std::set(tested.begin(), tested.end()).size(), 40);
  EXPECT_EQ(std::pair(count_below(tested, 600), count_below(tested, 700)), std::pair(0L, 30L));
  options_.text_paths[0].weight = 2;
  EXPECT_NE(OpenTraining().fingerprint(), data.fingerprint());

  // Corpus b holds out tails, so it trains on all of its documents.
  std::string lines;
  for (const int id : std::span(held_out).first(8)) {
    if (id < 300) lines += std::format("{{\"text\": \"{}\"}}\n", MakeDocument(id, 100));
  }
  scratch_.WriteFile("b/train.jsonl", lines);
  EXPECT_THAT(OpenTraining().notes(),
              Contains(HasSubstr("6 of 30 held-out documents are also training data")));
  options_.joins_documents = true;
  EXPECT_USER_ERROR(OpenTraining(), "is also in an earlier corpus");
}

TEST_F(TextTaskTest, SamplesDoNotDependOnRanksThreadsOrParts) {
  options_.text_paths = {{WriteDocuments("a.jsonl", 0, 200, [](int id) { return 10 + id; })}};
  const TrainingData expected = OpenTraining();
  options_.cache_directory = scratch_.path() / "other";
  const TrainingData actual =
      OpenTraining({.rank = 2, .world_size = 3, .thread_count = 4, .part_bytes = 999});
  EXPECT_EQ(actual.fingerprint(), expected.fingerprint());
  EXPECT_EQ(ListValidationIds(actual, {32, 4}), ListValidationIds(expected, {32, 4}));
  for (int index = 0; index < 100; ++index) {
    EXPECT_EQ(actual.MakeTrainingSample({32, 4}, 1, 0, index).ReadAllTokens(),
              expected.MakeTrainingSample({32, 4}, 1, 0, index).ReadAllTokens());
  }
}

// tokenizer_test.cc compares Tokenizer::Encode with Python's `tokenizers`.
TEST_F(TextTaskTest, DocumentInManyPartsHasTheIdsOfItsCompleteText) {
  REQUIRE_SHARED("data/tokenizers/gpt2");
  std::string text =
      ReadTextFile(GetSharedPath("data/wikitext-2/valid.txt"), 1 << 30).substr(0, 30'000);
  for (int index = 0; index < 300; ++index) text += "下雨了。\n他走了\n\n　　好\u00a0 a  b's\n";
  scratch_.WriteFile("a/train/book.txt", AddBomAndCrlf(text));
  const Tokenizer gpt2(ReadTextFile(GetSharedPath("data/tokenizers/gpt2/tokenizer.json"), 1 << 30));
  CorpusSource source = CorpusSource::ForText(options_);
  source.cache = DataCache(options_.cache_directory, {.part_bytes = 101});
  const CorpusListing listing(source, Split::kTrain, &gpt2);
  EXPECT_GT(listing.shards()->shard_count(), 350);
  std::vector<int32_t> tokens(listing.shards()->size());
  listing.shards()->Read(0, tokens);
  EXPECT_TRUE(tokens == gpt2.Encode(text));
}

TEST_F(TextTaskTest, FullCheckpointListOmitsUncheckableTestDocuments) {
  options_.joins_documents = true;
  const std::string trained_file = WriteDocuments("a/train.jsonl", 0, 100);
  const DocumentSet trained = MakeFullSet(OpenTraining().documents(), 30);
  EXPECT_EQ(DescribeTrainedDocuments(trained_file, CorpusSource::ForText(options_), trained),
            "training data in about 100 of its 100 documents");
  const std::string test_file = WriteDocuments("a/test.jsonl", 0, 200);
  EXPECT_EQ(DescribeTrainedDocuments(test_file, CorpusSource::ForText(options_),
                                     OpenTraining().documents()),
            "training data in 100 of its 200 documents");
  for (const bool joins_documents : {true, false}) {
    options_.joins_documents = joins_documents;
    // The training split explains every listed document, so the others remain.
    WriteDocuments("a/train.jsonl", 0, 100);
    EXPECT_EQ(OpenTest(&trained).fingerprint(), OpenTest().fingerprint());
    WriteDocuments("a/train.jsonl", 500, 600);
    EXPECT_THAT(OpenTest(&trained).notes(),
                testing::AllOf(Contains(HasSubstr("30 of 200 test documents")),
                               Contains(HasSubstr("more test documents may be training data"))));
  }
  EXPECT_THAT(ListTestIds(OpenTest(&trained), 100), testing::Each(testing::Ge(100)));
}

TEST_F(TextTaskTest, BranchValidatesOnDocumentsThatItsParentDidNotTrainOn) {
  WriteDocuments("a/train.jsonl", 0, 200);
  WriteDocuments("b/train.jsonl", 300, 500);
  WriteDocuments("c/train.jsonl", 0, 200);
  options_.held_out_fraction = 0.05;
  const TrainingData parent = OpenTraining();
  const std::vector<int> expected = ListValidationIds(parent, {100, 1});
  options_.held_out_fraction = 0.2;
  DocumentSet trained = parent.documents();
  const TrainingData branch = OpenBranch(trained);
  EXPECT_THAT(ListValidationIds(branch, {100, 1}), testing::UnorderedElementsAreArray(expected));
  trained.Insert(branch.documents().hashes());
  const TrainingData resumed = OpenBranch(trained);
  EXPECT_EQ(resumed.fingerprint(), branch.fingerprint());
  EXPECT_EQ(ListValidationIds(resumed, {100, 1}), ListValidationIds(branch, {100, 1}));

  options_.text_paths = {{scratch_.path() / "c", 3}, {scratch_.path() / "b", 1}};
  for (const int id : ListValidationIds(OpenBranch(trained), {100, 1}))
    EXPECT_TRUE(id >= 300 || std::ranges::contains(expected, id)) << id;
}

TEST_F(TextTaskTest, BranchOfJoinedDocumentsWarnsAboutItsValidation) {
  const auto has_warning = Contains(HasSubstr("data.join_documents=true"));
  for (const int document_count : {10, 100}) {
    WriteDocuments("a/train.jsonl", 0, document_count);
    options_.joins_documents = true;
    const DocumentSet joined = OpenTraining().documents();
    options_.joins_documents = false;
    const DocumentSet separate = OpenTraining().documents();
    EXPECT_THAT(OpenBranch(joined).notes(), has_warning);
    EXPECT_THAT(OpenBranch(MakeFullSet(joined, 5)).notes(), has_warning);
    EXPECT_THAT(OpenBranch(separate).notes(), testing::Not(has_warning));
    EXPECT_THAT(OpenBranch(MakeFullSet(separate, 5)).notes(), testing::Not(has_warning));
  }
}

}  // namespace
}  // namespace baton::test
