// The libFuzzer entry point for Baton's own parsers. $BATON_FUZZ selects one. For any input, a
// parser must succeed or throw a UserError, within the fuzzer's time and memory limits.
#include <zip.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/environment.h"
#include "base/error.h"
#include "base/logging.h"
#include "base/strings.h"
#include "data/babi/babilong_file.h"
#include "data/babi/stories.h"
#include "data/corpus/corpus_file.h"
#include "data/corpus/sentences.h"
#include "data/formats/file_parts.h"
#include "data/tokenizer/bpe_trainer.h"
#include "data/tokenizer/tokenizer_json.h"
#include "model/architecture.h"
#include "model/formats/header_json.h"
#include "model/io/exported_config.h"
#include "model/io/pretrained_tokenizer.h"
#include "tests/support/state_dict.h"
#include "trainer/config/describe.h"
#include "trainer/config/parse.h"
#include "trainer/eval/predictions.h"
#include "trainer/setup/curriculum.h"
#include "trainer/store/metrics_file.h"
#include "trainer/sweep/spec.h"

namespace baton {

// A stub, because the real memory registry links LibTorch.
std::vector<std::string> ListMemoryKinds() { return {"rmt", "armt"}; }

namespace {

std::filesystem::path GetScratchPath() { return GetEnvironmentVariable("BATON_FUZZ_FILE"); }

std::filesystem::path WriteScratchFile(const std::string& bytes) {
  std::ofstream(GetScratchPath(), std::ios::binary) << bytes;
  return GetScratchPath();
}

// Reading a record file in parts must give the records and locations of reading it whole.
void CheckFileParts(const std::string& bytes) {
  const std::filesystem::path path = WriteScratchFile(bytes);
  const RecordSchema schema = RecordSchema::ForRecords({});
  const auto whole_reader = RecordReader::Open(path, schema);
  PartLoader loader(path, schema);
  for (const FilePart& part : ListFileParts(path, FileContent::kRecords, 1 + bytes.size() % 64)) {
    const LoadedPart loaded = loader.Load(part);
    while (const std::optional<Record> actual = loaded.records->ReadNext()) {
      const std::optional<Record> expected = whole_reader->ReadNext();
      CHECK(expected && actual->fields == expected->fields &&
            actual->messages == expected->messages && actual->problem == expected->problem)
          << loaded.records->GetLocation() << " differs from " << whole_reader->GetLocation();
      CHECK_EQ(loaded.records->GetLocation(), whole_reader->GetLocation());
    }
  }
  CHECK(!whole_reader->ReadNext()) << whole_reader->GetLocation() << " is in no part";
}

// Wraps `pickle` in a torch.save archive, because a fuzzer cannot produce valid zip checksums.
std::filesystem::path WriteTorchArchive(const std::string& pickle) {
  zip_t* archive = zip_open(GetScratchPath().c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  const std::string storage(64, '\1');
  for (const auto& [name, bytes] : {std::pair("a/data.pkl", &pickle), {"a/data/0", &storage}}) {
    const int64_t index =
        zip_file_add(archive, name, zip_source_buffer(archive, bytes->data(), bytes->size(), 0), 0);
    zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
  }
  zip_close(archive);
  return GetScratchPath();
}

// Reads each tensor's last byte, so that a sanitizer detects out-of-bounds shapes or strides.
void TouchLastElements(const StateDict& weights) {
  for (const auto& [name, tensor] : weights) {
    if (std::ranges::contains(tensor.shape, 0)) continue;
    int64_t last_byte_offset = 0;
    for (size_t i = 0; i < tensor.shape.size(); ++i)
      last_byte_offset += (tensor.shape[i] - 1) * tensor.strides[i];
    [[maybe_unused]] const volatile std::byte byte = tensor.data.get()[last_byte_offset];
  }
}

void CheckConfigRoundTrip(const std::string& yaml) {
  const Config config = ParseConfig(yaml, "input");
  const std::string dump = ToYaml(config);
  try {
    CHECK(CompareConfigs(config, ParseConfig(dump, "dump")).empty())
        << "the dump parses to a different config:\n"
        << dump;
  } catch (const UserError& error) {
    LOG(FATAL) << "the dump cannot be parsed: " << error.what() << "\n" << dump;
  }
}

void CheckTextStreaming(const std::string& text) {
  static const Tokenizer tokenizer = [] {
    BpeTrainer trainer;
    trainer.AddText(" it's 12 of the theirs,  and then\n\n the end");
    return trainer.Train(280);
  }();
  std::vector<int32_t> ids;
  size_t offset = 0;
  tokenizer.EncodeStream(
      [&] { return text.substr(std::exchange(offset, std::min(offset + 7, text.size())), 7); },
      [&](std::span<const int32_t> block_ids) {
        ids.insert(ids.end(), block_ids.begin(), block_ids.end());
      });
  CHECK(ids == tokenizer.Encode(text))
      << "EncodeStream and Encode differ on " << text.size() << " bytes";
  // Sentence splitting must preserve all non-whitespace bytes, in order.
  ReadCorpusFile({WriteScratchFile(text), 0, std::ssize(text)}, CorpusSource(),
                 [](int64_t, const BlockReader& read_block) {
                   std::string expected, actual;
                   const auto read_and_keep = [&] {
                     std::string block = read_block();
                     expected += block;
                     return block;
                   };
                   SplitSentences(read_and_keep, kDataVersion,
                                  [&](std::string_view sentence) { actual += sentence; });
                   std::erase_if(expected, IsSpace);
                   std::erase_if(actual, IsSpace);
                   CHECK_EQ(actual, expected) << "the sentences differ from the document";
                 });
}

// Parses the two checkpoint fields that no other target covers: the document set and the progress.
void ReadProgress(const std::string& text) try {
  if (!text.starts_with('{')) {
    DocumentSet::Parse(text);
    return;
  }
  ParseTrainingProgress(ToJson(ParseTrainingProgress(text)));
} catch (const nlohmann::json::exception&) {
  return;  // The checkpoint reader reports these as a damaged file.
}

// The input is a model directory's JSON files, separated by NUL bytes.
void ReadModelDirectory(const std::string& bytes) {
  const std::filesystem::path directory = GetScratchPath();
  std::filesystem::remove_all(directory);
  std::filesystem::create_directory(directory);
  const std::vector<std::string_view> contents = SplitString(bytes, '\0');
  for (size_t index = 0; const char* name : {"tokenizer.json", "tokenizer_config.json",
                                             "config.json", "generation_config.json",
                                             "special_tokens_map.json", "added_tokens.json"}) {
    if (index < contents.size())
      std::ofstream(directory / name, std::ios::binary) << contents[index++];
  }
  const Tokenizer tokenizer(
      ReassignAddedTokenIds(ReadPretrainedTokenizer(directory).json, "input", 260));
  tokenizer.Encode("It's <s> 12");
  if (!ReadExportedConfig(directory)) ReadArchitecture(directory / "config.json");
}

using Parser = void (*)(const std::string&);

Parser FindParser(const std::string& name) {
  const std::map<std::string, Parser> parsers = {
      {"architecture",
       [](const std::string& text) {
         ParseArchitecture(SerializeArchitecture(ReadArchitecture(WriteScratchFile(text))));
       }},
      {"config", CheckConfigRoundTrip},
      {"csv", [](const std::string& text) { ScorePredictions({WriteScratchFile(text)}, ""); }},
      {"index", [](const std::string& text) { ReadWeightIndex(WriteScratchFile(text)); }},
      {"metrics",
       [](const std::string& text) { ReadMetrics(WriteScratchFile(text), 0, [](const auto&) {}); }},
      {"model_directory", ReadModelDirectory},
      {"parts", CheckFileParts},
      {"pickle",
       [](const std::string& bytes) {
         TouchLastElements(ReadStateDict(WriteTorchArchive(bytes)));
       }},
      {"progress", ReadProgress},
      {"records",
       [](const std::string& text) {
         for (BabilongFile file(WriteScratchFile(text)); file.ReadNext();) {
         }
       }},
      {"safetensors",
       [](const std::string& bytes) { TouchLastElements(ReadStateDict(WriteScratchFile(bytes))); }},
      {"stories", [](const std::string& text) { ReadStories(WriteScratchFile(text)); }},
      {"sweep", [](const std::string& text) { ReadSweepSpec(WriteScratchFile(text)); }},
      {"text", CheckTextStreaming},
      {"tokenizer", [](const std::string& json) {
         const Tokenizer tokenizer(json);
         tokenizer.Decode(tokenizer.Encode("It's ab, 12 caf\xC3\xA9s  <|gen|>\n"));
       }}};
  return parsers.at(name);
}

}  // namespace
}  // namespace baton

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const baton::Parser parser =
      baton::FindParser(baton::GetEnvironmentVariable("BATON_FUZZ"));
  try {
    parser({data, size});
  } catch (const baton::UserError&) {
    return 0;
  }
  return 0;
}
