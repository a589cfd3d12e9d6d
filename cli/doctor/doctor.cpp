#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/doctor/problems.h"
#include "cli/table.h"
#include "cli/units.h"
#include "core/backend/cpu/kernels.h"
#include "core/util/text.h"
#include "runtime/util/command.h"

namespace rumor::cli {
namespace {

struct Setup {
  std::optional<cuda::Build> build = cuda::this_build();
  cuda::Machine machine = cuda::this_machine();
  std::vector<cuda::Gpu> gpus = machine.driver.value_or(cuda::Driver{}).gpus;
  std::vector<SetupProblem> problems = find_setup_problems(build, machine);
};

std::vector<std::string> architecture_names(std::vector<std::string> numbers) {
  for (std::string& number : numbers) number.insert(0, "sm_");
  return numbers;
}

nlohmann::ordered_json setup_as_json(const Setup& setup) {
  using Json = nlohmann::ordered_json;
  Json json = {{"version", RUMOR_VERSION}, {"simd", cpu::simd_target()},
               {"cuda", nullptr},          {"driver", nullptr},
               {"gpus", Json::array()},    {"problems", Json::array()}};
  if (setup.build) {
    const GpuCode code = parse_architectures(setup.build->architectures);
    json["cuda"] = {{"runtime", cuda_version_text(setup.build->runtime_version)},
                    {"machine_code", architecture_names(code.machine_code)},
                    {"ptx", architecture_names(code.ptx)}};
  }
  if (const auto& driver = setup.machine.driver) {
    json["driver"] = {{"release", driver->release},
                      {"cuda", cuda_version_text(driver->cuda_version)}};
  }
  for (const cuda::Gpu& gpu : setup.gpus) {
    json["gpus"].push_back({{"name", gpu.name},
                            {"architecture", cat("sm_", gpu.architecture)},
                            {"memory_bytes", gpu.memory_bytes}});
  }
  for (const auto& [kind, text, remedy] : setup.problems)
    json["problems"].push_back({{"kind", kind}, {"text", text}, {"remedy", remedy}});
  return json;
}

std::vector<TableRow> setup_as_rows(const Setup& setup) {
  std::vector<TableRow> rows = {{"Rumor", RUMOR_VERSION}, {"SIMD", cpu::simd_target()}};
  if (setup.build) {
    const GpuCode code = parse_architectures(setup.build->architectures);
    const auto list = [](const std::vector<std::string>& numbers) -> std::string {
      return numbers.empty() ? "none" : join(architecture_names(numbers));
    };
    rows.push_back({"CUDA runtime", cuda_version_text(setup.build->runtime_version)});
    rows.push_back({"Machine code", list(code.machine_code)});
    rows.push_back({"PTX", list(code.ptx)});
  } else {
    rows.push_back({"CUDA runtime", "none: built without CUDA"});
  }
  if (const auto& driver = setup.machine.driver) {
    rows.push_back({"Driver", driver->release.empty() ? "unknown release" : driver->release});
    rows.push_back({"Driver's CUDA", cuda_version_text(driver->cuda_version)});
  } else {
    rows.push_back({"Driver", "none"});
  }
  for (std::size_t index = 0; index < setup.gpus.size(); ++index) {
    const auto& [name, architecture, bytes] = setup.gpus[index];
    rows.push_back({cat("cuda:", index),
                    cat(name, ", sm_", architecture, ", ", size_text(static_cast<double>(bytes)))});
  }
  if (setup.gpus.empty()) rows.push_back({"GPUs", "none"});
  return rows;
}

void print_setup(const Setup& setup) {
  std::cout << align(setup_as_rows(setup));
  for (const SetupProblem& problem : setup.problems)
    std::cout << "\nProblem: " << problem.text << "\n  " << problem.remedy << "\n";
  if (!setup.problems.empty()) return;
  std::cout << "\nNo problem found."
            << (setup.gpus.empty() ? " With no NVIDIA GPU, Rumor works on the CPU.\n" : "\n");
}

}  // namespace

int run_doctor(bool json) {
  const Setup setup;
  if (json) {
    // CUDA_VISIBLE_DEVICES may hold any bytes.
    std::cout << setup_as_json(setup).dump(2, ' ', false, nlohmann::json::error_handler_t::replace)
              << "\n";
  } else {
    print_setup(setup);
  }
  return setup.problems.empty() ? 0 : kExitFailed;
}

}  // namespace rumor::cli
