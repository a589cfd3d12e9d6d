#include "cli/doctor/problems.h"

#include <algorithm>
#include <charconv>

#include "core/util/text.h"

namespace rumor::cli {
namespace {

// CUDA 13 compiles for nothing older than sm_75, and CUDA 12 for nothing older than sm_50.
constexpr int kOldestForCuda13 = 75;
constexpr int kOldestForCuda12 = 50;

int cuda_major(int version) { return version / 1000; }

// Returns 0 if the name does not start with a number.
int architecture_number(std::string_view name) {
  int number = 0;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return number;
}

// Code for sm_90a runs only there. Other machine code, and PTX for a family such as sm_100f, also
// runs on the later GPUs of its major version. Other PTX runs on all later GPUs.
bool code_runs_on(std::string_view name, bool is_ptx, int gpu) {
  const int number = architecture_number(name);
  if (name.ends_with('a')) return number == gpu;
  return number <= gpu && (number / 10 == gpu / 10 || (is_ptx && !name.ends_with('f')));
}

SetupProblem old_driver_problem(const cuda::Build& build, const cuda::Driver& driver) {
  const int major = cuda_major(build.runtime_version);
  std::string remedy = cat("Update the NVIDIA driver to one for CUDA ", major);
  if (major == 12) remedy += " (release 525 or later)";
  if (major == 13) remedy += " (release 580 or later)";
  remedy += cuda_major(driver.cuda_version) >= 12
                ? ", or install a wheel from `./dev wheel`, which has CUDA 12."
                : ".";
  return {
      "old_driver",
      cat("The driver supports CUDA up to ", cuda_version_text(driver.cuda_version),
          ", but this Rumor was built with CUDA ", cuda_version_text(build.runtime_version), "."),
      remedy};
}

SetupProblem failing_driver_problem(const std::string& error) {
  std::string remedy = "See whether `nvidia-smi` works, and whether you may open /dev/nvidia*.";
  if (error == "CUDA_ERROR_STUB_LIBRARY") {
    remedy = "This libcuda.so.1 is the toolkit's stub. Take its folder out of LD_LIBRARY_PATH.";
  } else if (error == "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH") {
    remedy = "Its library and its kernel module differ, as they do after an update. Reboot.";
  }
  return {"driver_fails", cat("The NVIDIA driver fails with ", error, "."), remedy};
}

// Says why the driver lists no GPU, if there is reason to expect one.
std::optional<SetupProblem> find_access_problem(const cuda::Machine& machine) {
  if (!machine.driver) {
    if (machine.cards == 0) return std::nullopt;
    return SetupProblem{
        "no_driver", "This machine has an NVIDIA GPU, but the driver's libcuda.so.1 is missing.",
        "Install the NVIDIA driver. A container needs the host's: start it with `--gpus all`, or "
        "give its pod the resource nvidia.com/gpu."};
  }
  if (!machine.driver->error.empty()) return failing_driver_problem(machine.driver->error);
  if (!machine.driver->gpus.empty() || machine.cards == 0) return std::nullopt;
  if (machine.visible_devices) {
    return SetupProblem{"hidden_gpus",
                        cat("CUDA_VISIBLE_DEVICES is ", quote(*machine.visible_devices),
                            ", and the driver lists no GPU."),
                        "Unset it, or set it to numbers that `nvidia-smi -L` lists."};
  }
  return SetupProblem{"unlisted_gpus", "This machine has an NVIDIA GPU, but the driver lists none.",
                      "See whether `nvidia-smi` lists it. A container or a batch job must ask "
                      "for its GPUs."};
}

std::optional<SetupProblem> find_code_problem(const cuda::Build& build, const cuda::Driver& driver,
                                              std::size_t index) {
  const GpuCode code = parse_architectures(build.architectures);
  // With CMAKE_CUDA_ARCHITECTURES=OFF, the build does not know what nvcc was asked for.
  if (code.machine_code.empty() && code.ptx.empty()) return std::nullopt;
  const int architecture = driver.gpus[index].architecture;
  const auto any_runs = [&](const std::vector<std::string>& names, bool is_ptx) {
    return std::ranges::any_of(
        names, [&](const std::string& name) { return code_runs_on(name, is_ptx, architecture); });
  };
  if (any_runs(code.machine_code, false)) return std::nullopt;

  const std::string gpu =
      cat("cuda:", index, " (", driver.gpus[index].name, ", sm_", architecture, ")");
  const std::string rebuild = cat("`CUDAARCHS=", architecture, " pip install .`");
  if (any_runs(code.ptx, true)) {
    // A driver runs the machine code of a later minor version of CUDA, but cannot read its PTX.
    if (driver.cuda_version >= build.runtime_version) return std::nullopt;
    return SetupProblem{
        "old_driver_for_ptx",
        cat("This Rumor has only PTX for ", gpu, ", and a driver for CUDA ",
            cuda_version_text(driver.cuda_version), " cannot compile the PTX of CUDA ",
            cuda_version_text(build.runtime_version), "."),
        cat("Update the NVIDIA driver, or build machine code with ", rebuild, ".")};
  }
  std::string remedy = cat("Build it again with ", rebuild, ".");
  if (architecture < kOldestForCuda13) remedy += " That needs the nvcc of CUDA 12, and not 13.";
  if (architecture < kOldestForCuda12) remedy = "CUDA 12 does not support this GPU. Use the CPU.";
  return SetupProblem{"no_code", cat("This Rumor has no code for ", gpu, "."), remedy};
}

}  // namespace

GpuCode parse_architectures(std::string_view architectures) {
  GpuCode code;
  for (const std::string_view entry : split(architectures, ',')) {
    const std::string name(entry.substr(0, entry.find('-')));
    if (architecture_number(name) == 0) continue;
    if (!entry.ends_with("-virtual")) code.machine_code.push_back(name);
    if (!entry.ends_with("-real")) code.ptx.push_back(name);
  }
  return code;
}

std::string cuda_version_text(int version) {
  if (version == 0) return "unknown";
  return cat(cuda_major(version), ".", version % 1000 / 10);
}

std::vector<SetupProblem> find_setup_problems(const std::optional<cuda::Build>& build,
                                              const cuda::Machine& machine) {
  std::vector<SetupProblem> problems;
  if (auto problem = find_access_problem(machine)) problems.push_back(std::move(*problem));
  if (machine.cards == 0 && (!machine.driver || machine.driver->gpus.empty())) return problems;

  if (!build) {
    problems.push_back({"no_cuda", "This machine has a GPU, but this Rumor was built without CUDA.",
                        "Install a wheel from `./dev wheel`, or build Rumor again with nvcc on the "
                        "path and without RUMOR_CUDA=OFF."});
    return problems;
  }
  if (!machine.driver || !machine.driver->error.empty()) return problems;
  const cuda::Driver& driver = *machine.driver;
  const bool is_too_old = cuda_major(driver.cuda_version) < cuda_major(build->runtime_version);
  if (is_too_old) problems.push_back(old_driver_problem(*build, driver));
  for (std::size_t index = 0; index < driver.gpus.size(); ++index) {
    auto problem = find_code_problem(*build, driver, index);
    // A driver that is too old for the runtime is too old for its PTX, which needs no second line.
    if (problem && !(is_too_old && problem->kind == "old_driver_for_ptx"))
      problems.push_back(std::move(*problem));
  }
  return problems;
}

}  // namespace rumor::cli
