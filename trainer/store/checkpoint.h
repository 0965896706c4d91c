// A checkpoint is one HDF5 file with everything that evaluation needs and, if a run wrote it,
// everything that a resume needs, except for a frozen backbone (backbone_file.h). It does not
// depend on the ranks that wrote it. docs/reference/checkpoints.md specifies the format.
#pragma once

#include <filesystem>
#include <optional>

#include "base/digest.h"
#include "model/initialize.h"
#include "trainer/optim/optimizer.h"
#include "trainer/setup/curriculum.h"
#include "trainer/setup/model_setup.h"
#include "trainer/store/checkpoint_file.h"

namespace baton {

// Write or read the dataset `name`. The tensor has a floating-point type and is on any device.
// `destination` must be contiguous and have the dataset's shape.
void WriteTensor(Hdf5Sink& sink, const std::string& name, const at::Tensor& tensor);
void ReadTensor(const Hdf5Reader& file, const std::string& name, const at::Tensor& destination);

// Serializes a run's checkpoint into `sink`. `backbone_digest` identifies the run's backbone file,
// and is empty if no weight is frozen. The other ranks must call JoinCheckpointCollectives() at the
// same time.
void WriteRunCheckpoint(Hdf5Sink& sink, const ModelSetup& model_setup, const Optimizer& optimizer,
                        const TrainingProgress& progress, const std::string& backbone_digest);
// Takes part in the all-gathers with which rank 0 collects sharded weights and optimizer state.
void JoinCheckpointCollectives(const Optimizer& optimizer, const ResolvedConfig& resolved_config);

// Serializes a complete model without a training state, as `baton import` stores it.
void WriteModelCheckpoint(Hdf5Sink& sink, const ModelSetup& model_setup,
                          const WeightSource& source);

// A checkpoint opened for reading, including its tensors.
class Checkpoint : public CheckpointFile {
 public:
  using CheckpointFile::CheckpointFile;

  ModelSetup ReadModelSetup() const;
  // Returns a host tensor of the stored type.
  at::Tensor ReadWeight(const WeightSpec& weight) const;
  // Returns a source that calls ReadWeight(), and must not outlive this object.
  WeightSource MakeSource() const;
  void ReadWeights(Model& model) const;
  void ReadOptimizer(Optimizer& optimizer) const;
};

// Collective. Opens the checkpoint whose path `find_path` returns on rank 0, or returns null if
// that is empty. Retries until all ranks have the same version, since a running job may replace the
// file.
std::unique_ptr<Checkpoint> OpenCheckpointOnAllRanks(const World& world,
                                                     const std::function<std::string()>& find_path);

// Appends the host tensor `weight` to `digest`, as fp32. Saved memories and evaluation caches store
// the digest of all weights in declaration order.
void UpdateWeightsDigest(const at::Tensor& weight, Digest& digest);
// Collective. Throws a UserError if the ranks' weights differ, by a checksum that is computed on
// the device. It omits sharded weights, of which no two ranks hold the same part.
void CheckRanksAgreeOnWeights(const World& world, const Model& model);

}  // namespace baton
