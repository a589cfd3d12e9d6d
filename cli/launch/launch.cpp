#include <rumor/error.h>

#include <iostream>

#include "cli/commands.h"
#include "cli/launch/progress.h"
#include "cli/launch/supervisor.h"
#include "core/util/text.h"
#include "runtime/util/command.h"

namespace rumor::cli {
namespace {

namespace fs = std::filesystem;
void check(const LaunchArguments& arguments) {
  if (arguments.job.empty() == arguments.command.empty()) {
    throw InvalidArgument("give either a job file, or -- and a command.");
  }
  if (arguments.job.empty() && !arguments.overrides.empty()) {
    throw InvalidArgument("--set changes a job file. Give a command its options in its own way.");
  }
  if (arguments.job.empty() && arguments.fresh) {
    throw InvalidArgument("--fresh removes a job's checkpoints. A command keeps its own.");
  }
  if (!arguments.job.empty() && !fs::is_regular_file(arguments.job)) {
    throw InvalidArgument(cat("there is no job file ", quote(arguments.job),
                              ". To run a command, put -- before it."));
  }
}

std::string find_daemon() {
  const std::string path = environment_variable("PATH");
  std::vector<fs::path> folders = {fs::read_symlink("/proc/self/exe").parent_path()};
  for (const std::string_view folder : split(path, ':')) folders.emplace_back(folder);
  for (const fs::path& folder : folders) {
    if (access((folder / "rumord").c_str(), X_OK) == 0) return folder / "rumord";
  }
  throw InvalidArgument(
      "a job file needs rumord, which is not installed. It links libtorch, so it is built from "
      "source: in a checkout of Rumor, use `./dev run rumor launch ...`.");
}

int report(const Supervisor::Failure& failure) {
  std::cerr << "rumor: error: " << failure.message << "\n";
  return failure.status;
}

int run_program(const LaunchArguments& arguments) {
  const RunFolder run(arguments.topology, arguments.out);
  const auto say = [](const std::string& line) { std::cerr << line + "\n"; };
  const auto failure =
      Supervisor(run, {arguments.command, arguments.command, arguments.restart, false, say}).run();
  return failure ? report(*failure) : 0;
}

int run_job(const LaunchArguments& arguments) {
  std::vector<std::string> command = {find_daemon()};
  const RunFolder run(arguments.topology, arguments.out);
  const auto& names = run.topology().names;
  command.insert(command.end(), {"--out", run.path()});
  for (const std::string& assignment : arguments.overrides) {
    command.insert(command.end(), {"--set", assignment});
  }
  command.insert(command.end(), {"--", arguments.job});
  std::vector<std::string> first_command = command;
  if (arguments.fresh) first_command.insert(first_command.begin() + 1, "--fresh");

  std::cout << "Training " << arguments.job << " on " << names.size()
            << (names.size() == 1 ? " peer\n" : " peers\n") << std::flush;
  Progress progress(run.path(), names);
  Supervisor supervisor(run, {command, first_command, arguments.restart, true,
                              [&](const std::string& line) { progress.interject(line); },
                              [&] {
                                progress.update();
                                return progress.has_started();
                              }});
  const auto failure = supervisor.run();
  if (failure && !supervisor.has_any_succeeded()) return report(*failure);
  const bool late_errors = supervisor.say_other_errors();
  if (const auto step = progress.stopped_at()) {
    if (late_errors || (failure && failure->status == kExitFailed)) {
      return report(
          {cat("the run stopped at step ", *step, ", but not every peer has a checkpoint of it."),
           kExitFailed});
    }
    std::cout << "\nStopped at step " << *step << ". To go on, launch again with --out "
              << run.path().string() << "\n";
  } else {
    print_summary(run.path());
  }
  return 0;
}

}  // namespace

int launch(const LaunchArguments& arguments) {
  check(arguments);
  catch_stop_signals();
  return arguments.job.empty() ? run_program(arguments) : run_job(arguments);
}

}  // namespace rumor::cli
