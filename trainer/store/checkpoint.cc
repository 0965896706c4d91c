#include "trainer/store/checkpoint.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <functional>

#include "base/logging.h"
#include "trainer/config/describe.h"
#include "trainer/setup/rank_check.h"

namespace baton {
namespace {

struct TypePair {
  FloatType float_type;
  at::ScalarType scalar_type;
};

constexpr std::array<TypePair, 4> kTypePairs = {{{FloatType::kFp64, at::kDouble},
                                                 {FloatType::kFp32, at::kFloat},
                                                 {FloatType::kFp16, at::kHalf},
                                                 {FloatType::kBf16, at::kBFloat16}}};

// Bounds the temporary tensors of a type conversion.
constexpr int64_t kChunkElements = 1 << 22;

FloatType GetFloatType(const at::Tensor& tensor) {
  const auto match = std::ranges::find(kTypePairs, tensor.scalar_type(), &TypePair::scalar_type);
  CHECK(match != kTypePairs.end()) << "cannot store a tensor of type " << tensor.scalar_type();
  return match->float_type;
}

void WriteModelSetup(Hdf5Sink& sink, const ModelSetup& model_setup,
                     const std::string& backbone_digest) {
  sink.WriteText("config", ToYaml(model_setup.config));
  sink.WriteText("architecture", SerializeArchitecture(model_setup.backbone));
  if (backbone_digest.empty()) {
    sink.WriteText("tokenizer", model_setup.tokenizer.json());
  } else {
    // Uncompressed, it would often be larger than the trained weights.
    sink.WriteCompressedText("tokenizer", model_setup.tokenizer.json());
    sink.WriteText(kBackboneDigestName, backbone_digest);
  }
  if (!model_setup.trained_documents.hashes().empty())
    sink.WriteText("trained_documents", model_setup.trained_documents.Serialize());
  if (const ChatTemplate& chat_template = model_setup.chat_template; !chat_template.text.empty())
    sink.WriteText(kChatName, SerializeStoredChat({chat_template, model_setup.is_chat_model}));
}

}  // namespace

void WriteTensor(Hdf5Sink& sink, const std::string& name, const at::Tensor& tensor) {
  const at::Tensor host_tensor = tensor.detach().cpu().contiguous();
  sink.WriteArray(name, host_tensor.sizes(), host_tensor.const_data_ptr(), GetFloatType(tensor));
}

void ReadTensor(const Hdf5Reader& file, const std::string& name, const at::Tensor& destination) {
  const at::Tensor host_tensor = destination.is_cpu()
                                     ? destination
                                     : at::empty(destination.sizes(), destination.scalar_type());
  file.ReadArray(name, host_tensor.sizes(), host_tensor.data_ptr(), GetFloatType(destination));
  if (!destination.is_cpu()) destination.detach().copy_(host_tensor);
}

void WriteRunCheckpoint(Hdf5Sink& sink, const ModelSetup& model_setup, const Optimizer& optimizer,
                        const TrainingProgress& progress, const std::string& backbone_digest) {
  sink.WriteAttribute("format_version",
                      backbone_digest.empty() ? kCompleteFormatVersion : kSplitFormatVersion);
  sink.WriteAttribute("step", progress.step);
  WriteModelSetup(sink, model_setup, backbone_digest);
  optimizer.VisitWeights([&](const std::string& name, const at::Tensor& tensor) {
    WriteTensor(sink, "model/" + name, tensor);
  });
  sink.WriteText("progress", ToJson(progress));
  optimizer.VisitState([&](const std::string& name, const at::Tensor& tensor) {
    WriteTensor(sink, "optimizer/" + name, tensor);
  });
}

void JoinCheckpointCollectives(const Optimizer& optimizer, const ResolvedConfig& resolved_config) {
  const auto discard = [](const std::string&, const at::Tensor&) {};
  if (resolved_config.are_weights_sharded) optimizer.VisitWeights(discard);
  if (resolved_config.are_weights_sharded || resolved_config.is_optimizer_sharded)
    optimizer.VisitState(discard);
}

void WriteModelCheckpoint(Hdf5Sink& sink, const ModelSetup& model_setup,
                          const WeightSource& source) {
  sink.WriteAttribute("format_version", kCompleteFormatVersion);
  WriteModelSetup(sink, model_setup, "");
  const at::ScalarType type =
      model_setup.config.precision == Precision::kFp64 ? at::kDouble : at::kFloat;
  for (const WeightSpec& weight : ListWeightSpecs(model_setup.spec())) {
    WriteTensor(sink, "model/" + weight.name,
                source(weight).to(type, /*non_blocking=*/false, /*copy=*/false,
                                  at::MemoryFormat::Contiguous));
  }
}

ModelSetup Checkpoint::ReadModelSetup() const {
  const Architecture backbone = ReadBackbone();
  const Hdf5Reader& backbone_file = GetBackboneFile();
  ModelSetup model_setup{ReadConfig(), backbone,
                         Tokenizer(file().ReadText("tokenizer"), path() + ":/tokenizer",
                                   GetTokenizerDialect(backbone))};
  model_setup.trained_documents = ReadTrainedDocuments();
  const StoredChat chat = ReadChat();
  model_setup.chat_template = chat.chat_template;
  model_setup.is_chat_model = chat.is_chat_model;
  // A trained weight takes at least 4 bytes, and a frozen one at least 2.
  const ParameterCounts counts = CountParameters(model_setup.spec());
  if (4 * counts.trainable > file().size_bytes() ||
      2 * (counts.total - counts.trainable) > backbone_file.size_bytes() ||
      model_setup.tokenizer.vocab_size() > model_setup.backbone.vocab_size) {
    throw DamagedFileError("{} is damaged: it describes a larger model than it holds", path());
  }
  return model_setup;
}

at::Tensor Checkpoint::ReadWeight(const WeightSpec& weight) const {
  const Hdf5Reader& source_file = weight.is_frozen ? GetBackboneFile() : file();
  const std::string name = "model/" + weight.name;
  const FloatType type = source_file.DescribeDataset(name).GetFloatType();
  at::Tensor values = at::empty(
      weight.shape, std::ranges::find(kTypePairs, type, &TypePair::float_type)->scalar_type);
  ReadTensor(source_file, name, values);
  return values;
}

WeightSource Checkpoint::MakeSource() const {
  return std::bind_front(&Checkpoint::ReadWeight, this);
}

void Checkpoint::ReadWeights(Model& model) const { LoadWeights(MakeSource(), model); }

void Checkpoint::ReadOptimizer(Optimizer& optimizer) const {
  optimizer.LoadState([&](const std::string& name, const at::Tensor& tensor) {
    ReadTensor(file(), "optimizer/" + name, tensor);
  });
}

std::unique_ptr<Checkpoint> OpenCheckpointOnAllRanks(
    const World& world, const std::function<std::string()>& find_path) {
  constexpr int kMaxAttempts = 5;
  for (int attempt = 1;; ++attempt) {
    const std::string path = world.Broadcast(world.rank() == 0 ? find_path() : "");
    if (path.empty()) return nullptr;
    auto checkpoint = std::make_unique<Checkpoint>(path);
    const Hdf5Reader& file = checkpoint->file();
    const std::string version =
        file.ReadText("config") + (file.Contains("progress") ? file.ReadText("progress") : "");
    if (attempt == kMaxAttempts) CheckRanksAgree(world, "the checkpoint " + path, version);
    if (FindDifferingRank(world, version).empty()) return checkpoint;
  }
}

void UpdateWeightsDigest(const at::Tensor& weight, Digest& digest) {
  // Each weight is hashed padded with zeros to a multiple of this many values.
  constexpr int64_t kPaddingElements = 64;
  for (const at::Tensor& chunk : weight.contiguous().view(-1).split(kChunkElements)) {
    const at::Tensor fp32_chunk = chunk.to(at::kFloat);
    digest.Update({static_cast<const char*>(fp32_chunk.const_data_ptr()), fp32_chunk.nbytes()});
  }
  digest.Update(std::string(
      (kPaddingElements - weight.numel() % kPaddingElements) % kPaddingElements * sizeof(float),
      '\0'));
}

void CheckRanksAgreeOnWeights(const World& world, const Model& model) {
  if (world.size() == 1) return;
  // Integer sums of the bits are exact, so all processors compute the same ones.
  std::vector<at::Tensor> sums;
  for (const Parameter& weight : model.weights().parameters()) {
    if (weight.sharded_layer) continue;
    const at::Tensor values = weight.master.detach().view(-1);
    const at::Tensor bits = values.view(values.element_size() == 2 ? at::kShort : at::kInt);
    for (const at::Tensor& chunk : bits.split(kChunkElements)) sums.push_back(chunk.sum(at::kLong));
  }
  const at::Tensor host_sums = at::stack(sums).cpu();
  CheckRanksAgree(world, "the content of the weights",
                  {static_cast<const char*>(host_sums.const_data_ptr()), host_sums.nbytes()});
}

}  // namespace baton
