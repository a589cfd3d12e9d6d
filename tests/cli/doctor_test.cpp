#include <gmock/gmock.h>

#include "cli/doctor/problems.h"
#include "core/util/text.h"

namespace rumor::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

const cuda::Build kWheel = {12080, "75,80-real,90-real,100-real,120-real"};

cuda::Machine machine_with(int architecture, int driver_version = 12080) {
  return {.cards = 1,
          .driver = cuda::Driver{.cuda_version = driver_version, .gpus = {{"GPU", architecture}}}};
}

// One line per problem, with its kind first.
std::vector<std::string> problems(const std::optional<cuda::Build>& build,
                                  const cuda::Machine& machine) {
  std::vector<std::string> lines;
  for (const auto& [kind, text, remedy] : cli::find_setup_problems(build, machine))
    lines.push_back(cat(kind, ": ", text, " ", remedy));
  return lines;
}

auto is_problem(const std::string& kind, const std::string& words) {
  return AllOf(::testing::StartsWith(kind + ": "), HasSubstr(words));
}

TEST(Doctor, AMachineWithNoGpuHasNoProblem) {
  EXPECT_THAT(problems(kWheel, {}), IsEmpty());
  EXPECT_THAT(problems(std::nullopt, {}), IsEmpty());
  EXPECT_THAT(problems(kWheel, {.driver = cuda::Driver{.cuda_version = 11080}}), IsEmpty());
}

TEST(Doctor, TheWheelServesEveryGpuFromTuringOn) {
  for (const int architecture : {75, 80, 86, 89, 90, 100, 103, 110, 120, 130})
    EXPECT_THAT(problems(kWheel, machine_with(architecture)), IsEmpty()) << architecture;
}

TEST(Doctor, AGpuNeedsABuildWithCuda) {
  EXPECT_THAT(problems(std::nullopt, machine_with(80)),
              ElementsAre(is_problem("no_cuda", "nvcc on the path")));
  // Under WSL, the driver lists a GPU that the PCI bus does not show.
  EXPECT_THAT(problems(std::nullopt, {.driver = machine_with(80).driver}),
              ElementsAre(is_problem("no_cuda", "")));
}

TEST(Doctor, ACardNeedsADriver) {
  EXPECT_THAT(problems(kWheel, {.cards = 1}), ElementsAre(is_problem("no_driver", "--gpus all")));
  EXPECT_THAT(problems(std::nullopt, {.cards = 1}),
              ElementsAre(is_problem("no_driver", ""), is_problem("no_cuda", "")));
}

TEST(Doctor, ADriverMustKnowTheRuntimesMajorVersion) {
  EXPECT_THAT(problems(kWheel, machine_with(80, 12000)), IsEmpty());
  EXPECT_THAT(problems(kWheel, machine_with(80, 13000)), IsEmpty());
  EXPECT_THAT(problems(kWheel, machine_with(80, 11080)),
              ElementsAre(AllOf(is_problem("old_driver", "525"), Not(HasSubstr("wheel")))));
  EXPECT_THAT(problems(cuda::Build{13000, "75"}, machine_with(80, 12040)),
              ElementsAre(is_problem("old_driver", "(release 580 or later), or install a wheel")));
}

TEST(Doctor, PtxNeedsADriverAsNewAsTheRuntime) {
  const cuda::Build build = {12080, "75-virtual"};
  EXPECT_THAT(problems(build, machine_with(75, 12080)), IsEmpty());
  EXPECT_THAT(problems(build, machine_with(75, 12040)),
              ElementsAre(is_problem("old_driver_for_ptx", "CUDAARCHS=75")));
}

TEST(Doctor, AGpuWithNoCodeIsNamed) {
  cuda::Machine machine = machine_with(86);
  machine.driver->gpus.push_back({"Tesla T4", 75});
  EXPECT_THAT(problems(cuda::Build{12080, "80,90-real"}, machine),
              ElementsAre(is_problem("no_code", "cuda:1 (Tesla T4, sm_75)")));
  EXPECT_THAT(problems(kWheel, machine_with(70)), ElementsAre(is_problem("no_code", "CUDA 12")));
  EXPECT_THAT(problems(kWheel, machine_with(37)), ElementsAre(is_problem("no_code", "the CPU")));
}

TEST(Doctor, CodeRunsOnlyWhereCudaPromisesIt) {
  const auto runs = [](const char* architectures, int gpu) {
    return problems(cuda::Build{12080, architectures}, machine_with(gpu)).empty();
  };
  EXPECT_FALSE(runs("80-real", 90));
  EXPECT_FALSE(runs("86-real", 80));
  EXPECT_TRUE(runs("100a", 100));
  EXPECT_FALSE(runs("100a", 103));
  EXPECT_TRUE(runs("100f", 103));
  EXPECT_FALSE(runs("100f", 120));
  EXPECT_TRUE(runs("OFF", 80));
}

TEST(Doctor, AFailingDriverGetsTheRemedyForItsError) {
  const auto failing = [](const char* error) {
    return problems(kWheel, {.cards = 1, .driver = cuda::Driver{.error = error}});
  };
  EXPECT_THAT(failing("CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
              ElementsAre(is_problem("driver_fails", "Reboot")));
  EXPECT_THAT(failing("CUDA_ERROR_STUB_LIBRARY"),
              ElementsAre(is_problem("driver_fails", "LD_LIBRARY_PATH")));
  EXPECT_THAT(failing("CUDA_ERROR_UNKNOWN"), ElementsAre(is_problem("driver_fails", "nvidia-smi")));
}

TEST(Doctor, ACardThatTheDriverDoesNotListIsExplained) {
  cuda::Machine machine = {.cards = 1, .driver = cuda::Driver{.cuda_version = 12080}};
  EXPECT_THAT(problems(kWheel, machine), ElementsAre(is_problem("unlisted_gpus", "nvidia-smi")));
  machine.visible_devices = "7";
  EXPECT_THAT(problems(kWheel, machine),
              ElementsAre(is_problem("hidden_gpus", R"(CUDA_VISIBLE_DEVICES is "7")")));
}

}  // namespace
}  // namespace rumor::test
