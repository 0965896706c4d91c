// Baton with two more memories, the second of which has a config key of its own.
#include "launch/program.h"
#include "leaky_rmt.h"
#include "model/memories/rmt.h"

// An RMT whose next state keeps the fraction model.memory.retention of its previous state.
class DecayingRmt : public baton::Rmt {
 public:
  DecayingRmt(const baton::MemoryOptions& options, const baton::Architecture& backbone)
      : Rmt(options, backbone), retention_(options.GetValue<double>("retention")) {}

  void AfterSegment(const at::Tensor& suffix, const baton::MemoryState& state,
                    baton::MemoryState& next_state) const override {
    next_state[0] = retention_ * state[0] + (1 - retention_) * suffix;
  }

 private:
  double retention_;
};

int main(int argc, char** argv) {
  baton::RegisterMemory("leaky_rmt", baton::MakeMemoryOf<LeakyRmt>);
  baton::RegisterMemory("decaying_rmt", baton::MakeMemoryOf<DecayingRmt>,
                        {{.name = "retention",
                          .default_value = 0.5,
                          .help = "The fraction of the previous state that a segment keeps.",
                          .max = 1}});
  return baton::Main(argc, argv);
}
