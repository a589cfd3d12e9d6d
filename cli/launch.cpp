#include <rumor/error.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "cli/children.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "cli/run_folder.h"
#include "core/text.h"
#include "core/thread_pool.h"
#include "runtime/command.h"

namespace rumor::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto kStopGrace = 1200ms;
constexpr std::string_view kDaemonError = "rumord: error: ";

void check(const LaunchArguments& arguments) {
  if (arguments.job.empty() == arguments.command.empty()) {
    throw InvalidArgument("give either a job file, or -- and a command.");
  }
  if (arguments.job.empty() && !arguments.overrides.empty()) {
    throw InvalidArgument("--set changes a job file. Give a command its options in its own way.");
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

std::map<std::string, std::string> variables_for(const RunFolder& run, Rank rank) {
  std::map<std::string, std::string> variables = {
      {"RUMOR_TOPOLOGY", fs::absolute(run.topology_file())},
      {"RUMOR_PEER", run.topology().names[rank]},
      {"RUMOR_TOKEN", run.token()}};
  // libtorch, BLAS and Rumor's kernels would each take every core, in every peer.
  if (environment_variable("OMP_NUM_THREADS").empty()) {
    const std::size_t share = available_cores() / run.topology().names.size();
    variables["OMP_NUM_THREADS"] = cat(std::max<std::size_t>(share, 1));
  }
  return variables;
}

// Runs the peers until all have ended, one has failed or we are told to stop.
template <typename Tick>
void supervise(Children& peers, const Tick& tick) {
  for (bool running = true; running && !peers.first_failure() && stop_signal() == 0;) {
    std::this_thread::sleep_for(50ms);
    running = peers.update();
    tick();
  }
  if (stop_signal() != 0) {
    peers.stop(stop_signal(), kStopGrace);
    throw Interrupted("interrupted.");
  }
}

// Names all that have failed so far. A peer that causes a failure is often not the first to exit.
std::string list_failures(const Children& peers, const std::vector<std::string>& names) {
  std::map<std::string, std::vector<std::string>> by_ending;
  for (Rank rank = 0; rank < names.size(); ++rank) {
    if (peers[rank].failed()) by_ending[peers[rank].ending()].push_back(quote(names[rank]));
  }
  std::vector<std::string> sentences;
  sentences.reserve(by_ending.size());
  for (const auto& [ending, who] : by_ending) {
    sentences.push_back(cat(who.size() == 1 ? "peer " : "peers ", join(who), " ", ending));
  }
  return join(sentences, "; ") + ".";
}

int stop_after_failure(Children& peers, const std::string& message) {
  peers.stop(SIGTERM, kStopGrace);
  std::cerr << "rumor: error: " << message << "\n";
  return peers[*peers.first_failure()].exit_status();
}

int run_program(const LaunchArguments& arguments) {
  const RunFolder run(arguments.topology, arguments.out);
  Children peers;
  for (Rank rank = 0; rank < run.topology().names.size() && stop_signal() == 0; ++rank) {
    peers.start(arguments.command, variables_for(run, rank), false);
  }
  supervise(peers, [] {});
  if (!peers.first_failure()) return 0;
  // The peer that caused the failure may still be printing why.
  peers.wait(3s);
  return stop_after_failure(peers, list_failures(peers, run.topology().names));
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

  std::cout << "Training " << arguments.job << " on " << names.size()
            << (names.size() == 1 ? " peer\n" : " peers\n") << std::flush;
  Progress progress(run.path(), names);
  Children peers;
  for (Rank rank = 0; rank < names.size() && stop_signal() == 0; ++rank) {
    peers.start(command, variables_for(run, rank), true);
  }
  // One mistake stops every peer with much the same words, so only the first one's are shown.
  std::vector<std::string> errors(names.size());
  supervise(peers, [&] {
    for (const auto& [rank, line] : peers.take_lines()) {
      if (!errors[rank].empty()) {
        errors[rank] += "\n" + line;
      } else if (line.starts_with(kDaemonError)) {
        errors[rank] = line.substr(kDaemonError.size());
      } else {
        progress.interject(line);
      }
    }
    progress.update();
  });
  if (const auto failed = peers.first_failure()) {
    const std::string& error = errors[*failed];
    return stop_after_failure(peers, error.empty() ? list_failures(peers, names) : error);
  }
  print_summary(run.path());
  return 0;
}

}  // namespace

int launch(const LaunchArguments& arguments) {
  check(arguments);
  catch_stop_signals();
  return arguments.job.empty() ? run_program(arguments) : run_job(arguments);
}

}  // namespace rumor::cli
