#include <CLI/CLI.hpp>
#include <algorithm>
#include <string_view>

#include "cli/commands.h"
#include "runtime/command.h"
#include "topology/graph.h"

namespace {

using rumor::cli::TopologyArguments;

void add_graph_options(CLI::App& command, TopologyArguments& arguments, CLI::Option* file) {
  command.add_option("-n,--peers", arguments.peers, "The number of peers")
      ->type_name("N")
      ->check(CLI::Range(1, static_cast<int>(rumor::kMaxPeers)).description(""));
  command
      .add_option("--graph", arguments.graph,
                  "ring (the default), torus, random, exponential, complete, or a map such as "
                  "'{kind: random, degree: 3}'")
      ->type_name("GRAPH")
      ->excludes(file);
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Decentralized gossip training.", "rumor");
  app.set_version_flag("--version", "rumor " RUMOR_VERSION);
  app.require_subcommand(1);
  app.failure_message([](const CLI::App* command, const CLI::Error& error) {
    if (command->get_subcommands().empty()) return command->help();
    const bool stray = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr &&
                       command->got_subcommand("launch");
    return std::string("rumor: error: ") + error.what() +
           (stray ? ". To run a command, put -- before it.\n" : ". See --help.\n");
  });

  rumor::cli::LaunchArguments launch;
  CLI::App& launcher = *app.add_subcommand("launch", "Run a job or a command on local peers");
  launcher.footer(
      "Examples:\n  rumor launch -n 8 job.yaml\n  rumor launch -n 4 -- python train.py");
  launcher.add_option("job", launch.job, "A job file for rumord")->type_name("JOB.yaml");
  add_graph_options(launcher, launch.topology,
                    launcher
                        .add_option("--topology", launch.topology.file,
                                    "Take the peers and the graph from a file")
                        ->type_name("FILE"));
  launcher.add_option("--out", launch.out, "Where the results go (default: runs/DATE-TIME)")
      ->type_name("DIR");
  launcher.add_option("--set", launch.overrides, "Override a key of the job, as in steps=100")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);

  TopologyArguments topology;
  bool json = false;
  CLI::App& viewer = *app.add_subcommand("topology", "Check a topology and show its graph");
  add_graph_options(viewer, topology,
                    viewer.add_option("file", topology.file, "A topology file")->type_name("FILE"));
  viewer.add_flag("--json", json, "Print JSON");

  // What follows `--` belongs to the launched command, whatever it looks like.
  char** const end = argv + argc;
  const bool launching = argc > 1 && std::string_view(argv[1]) == "launch";
  char** const dashes = launching ? std::find(argv, end, std::string_view("--")) : end;
  if (dashes != end) launch.command.assign(dashes + 1, end);
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : rumor::kExitBadInput;
  }

  return rumor::run_command("rumor", [&] {
    return launcher.parsed() ? rumor::cli::launch(launch)
                             : rumor::cli::show_topology(topology, json);
  });
}
