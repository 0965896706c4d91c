// The arguments of `baton doctor`.
#include "launch/cli/command_context.h"
#include "trainer/commands/doctor.h"

namespace baton {

void AddDoctorCommand(CLI::App& app, CommandContext& context) {
  CLI::App* doctor = context.AddSettingsArgument(context.AddCommand(
      app, "doctor", "Check the ranks, their links, the file system and a pipelined gradient",
      nullptr, nullptr, "  mpirun -np 16 baton doctor --folder /scratch/runs"));
  const auto request = std::make_shared<DoctorRequest>(DoctorRequest{BATON_VERSION});
  doctor->add_option("--folder", request->directory, "Where runs will go")
      ->check(ValidateNotEmpty)
      ->capture_default_str();
  CommandContext::AddJsonFlag(doctor, request->json);
  doctor->callback([&context, request] {
    request->overrides = context.overrides;
    RunDoctorCommand(context.world, *request);
  });
}

}  // namespace baton
