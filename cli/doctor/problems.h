#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/info/build.h"
#include "cuda/info/machine.h"

// What `rumor doctor` concludes from the facts. Nothing here asks the machine.
namespace rumor::cli {

/// The GPU code in a build, by architecture: "80" is sm_80, and "90a" is sm_90a.
struct GpuCode {
  std::vector<std::string> machine_code;
  std::vector<std::string> ptx;
};

/// Takes `cuda::Build::architectures`.
GpuCode parse_architectures(std::string_view architectures);

/// Turns 12080 into "12.8", and 0 into "unknown".
std::string cuda_version_text(int version);

struct SetupProblem {
  std::string kind;  ///< A name for programs, as in "no_driver".
  std::string text;
  std::string remedy;
};

/// Returns what keeps this build from using this machine's GPUs. A machine with no GPU has no
/// problem.
std::vector<SetupProblem> find_setup_problems(const std::optional<cuda::Build>& build,
                                              const cuda::Machine& machine);

}  // namespace rumor::cli
