#include <CLI/CLI.hpp>
#include <algorithm>
#include <string_view>

#include "cli/commands.h"
#include "runtime/util/command.h"
#include "topology/graph.h"

namespace {

using rumor::cli::TopologyArguments;

void add_peers_option(CLI::App& command, TopologyArguments& arguments) {
  command.add_option("-n,--peers", arguments.peers, "The number of peers")
      ->type_name("N")
      ->check(CLI::Range(1, static_cast<int>(rumor::kMaxPeers)).description(""));
}

void add_graph_options(CLI::App& command, TopologyArguments& arguments, CLI::Option* file) {
  add_peers_option(command, arguments);
  command
      .add_option(
          "--graph", arguments.graph,
          "ring (the default without a preset), torus, random, exponential, hypercube, complete, "
          "one_peer_exponential, "
          "shift_one, or a map such as '{kind: random, degree: 3}' or '{file: my.edges}'")
      ->type_name("GRAPH")
      ->excludes(file);
}

void add_tls_option(CLI::App& command, std::string& folder) {
  command.add_option("--tls", folder, "The folder that `rumor certs` made (default: RUMOR_TLS)")
      ->type_name("DIR");
}

CLI::App& add_remote_options(CLI::App& command, rumor::cli::RemoteArguments& arguments) {
  command.add_option("run", arguments.target, "A peer's HOST:PORT, or the folder of a launch")
      ->type_name("ADDRESS");
  command.add_option("--topology", arguments.topology, "The run's topology file")
      ->type_name("FILE");
  add_tls_option(command, arguments.tls);
  command.add_flag("--json", arguments.json, "Print JSON");
  return command;
}

CLI::App& add_status_options(CLI::App& command, rumor::cli::RemoteArguments& arguments) {
  CLI::Option* watch =
      command.add_flag("--watch", arguments.watch, "Wait for the run, and refresh until it ends");
  command.add_option("--every", arguments.every, "Between refreshes (default: 2)")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.1, 86'400.0).description(""))
      ->needs(watch);
  return add_remote_options(command, arguments);
}

CLI::App& add_check_options(CLI::App& command, rumor::cli::CheckArguments& arguments) {
  command.add_option("file,--topology", arguments.topology, "A topology file")
      ->type_name("FILE")
      ->required();
  command.add_option("--name", arguments.name, "Also listen in this peer's place, for the others")
      ->type_name("NAME");
  command.add_option("--wait", arguments.wait, "Keep trying this long (default: 60 with --name)")
      ->type_name("SECONDS")
      ->check(CLI::Range(0.0, 86'400.0).description(""));
  add_tls_option(command, arguments.tls);
  command.add_flag("--json", arguments.json, "Print JSON");
  return command;
}

CLI::App& add_report_options(CLI::App& command, rumor::cli::ReportArguments& arguments) {
  command.add_option("runs", arguments.folders, "The --out folders of jobs")
      ->type_name("DIR")
      ->required();
  command.add_option("-o,--out", arguments.out, "The page (default: report.html)")
      ->type_name("FILE");
  return command;
}

CLI::App& add_view_options(CLI::App& command, rumor::cli::ViewArguments& arguments) {
  std::string& file = arguments.topology.file;
  add_graph_options(command, arguments.topology,
                    command.add_option("file", file, "A topology file")->type_name("FILE"));
  CLI::Option* json = command.add_flag("--json", arguments.json, "Print JSON");
  // In `--svg cluster.yaml`, the argument is the topology file, which must not be overwritten.
  const auto take = [&arguments, &file](const std::string& word) {
    const bool is_picture = word.ends_with(".svg");
    if (!is_picture && !word.empty() && !file.empty()) {
      throw CLI::ValidationError("--svg", "the file's name must end in .svg");
    }
    if (!is_picture && !word.empty()) file = word;
    arguments.svg = is_picture ? word : "";
  };
  command.add_option_function<std::string>("--svg", take, "Draw it, to the output or to FILE.svg")
      ->type_name("[FILE.svg]")
      ->expected(0, 1)
      ->excludes(json);
  return command;
}

CLI::App& add_certs_options(CLI::App& command, rumor::cli::CertsArguments& arguments) {
  command.add_option("file,--topology", arguments.topology.file, "A topology file")
      ->type_name("FILE");
  add_peers_option(command, arguments.topology);
  command.add_option("--name", arguments.names, "One more peer, such as a newcomer")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command.add_option("--out", arguments.out, "The folder (default: the file's tls, or else certs)")
      ->type_name("DIR");
  command.add_option("--days", arguments.days, "How long they are valid (default: 825)")
      ->type_name("N")
      ->check(CLI::Range(1, 36'500).description(""));
  return command;
}

CLI::App& add_relay_options(CLI::App& command, rumor::cli::RelayArguments& arguments) {
  command.footer(
      "It admits the holders of RUMOR_TOKEN, if that is set. In the topology file, write\n"
      "  relay: \"HOST:PORT\"");
  command.add_option("--listen", arguments.listen, "Where to listen, as in 0.0.0.0:7400")
      ->type_name("HOST:PORT")
      ->required();
  command.add_option("--tls", arguments.tls, "A folder with the run's ca.crt (default: RUMOR_TLS)")
      ->type_name("DIR");
  command.add_flag("--insecure", arguments.insecure, "Allow it to run with no token and no ca.crt");
  return command;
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

  launcher.add_flag("--restart", launch.restart, "Start a peer again when it dies");
  launcher.add_flag("--fresh", launch.fresh, "Remove the job's checkpoints, and start from step 0");

  rumor::cli::RemoteArguments remote;
  const CLI::App& status = add_status_options(
      *app.add_subcommand("status", "Show how a run's peers and links are doing"), remote);
  const CLI::App& stop = add_remote_options(
      *app.add_subcommand("stop", "Ask a run to stop, so that it can go on later"), remote);
  rumor::cli::CertsArguments certs;
  const CLI::App& certifier =
      add_certs_options(*app.add_subcommand("certs", "Make certificates for mutual TLS"), certs);

  rumor::cli::RelayArguments relay;
  const CLI::App& relayer = add_relay_options(
      *app.add_subcommand("relay", "Let peers that can only dial reach each other"), relay);

  rumor::cli::CheckArguments check;
  const CLI::App& checker = add_check_options(
      *app.add_subcommand("check", "Tell which addresses answer, and accept our credentials"),
      check);
  rumor::cli::ReportArguments report;
  const CLI::App& reporter =
      add_report_options(*app.add_subcommand("report", "Write an HTML page about runs"), report);
  rumor::cli::ViewArguments view;
  add_view_options(*app.add_subcommand("topology", "Check a topology and show its graph"), view);

  bool json = false;
  CLI::App& lister = *app.add_subcommand("codecs", "List the codecs, and the algorithms they suit");
  lister.add_flag("--json", json, "Print JSON");
  CLI::App& doctor = *app.add_subcommand("doctor", "Check this build against this machine's GPUs");
  doctor.add_flag("--json", json, "Print JSON");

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
    if (launcher.parsed()) return rumor::cli::launch(launch);
    if (status.parsed()) return rumor::cli::show_status(remote);
    if (stop.parsed()) return rumor::cli::stop_run(remote);
    if (certifier.parsed()) return rumor::cli::make_certs(certs);
    if (relayer.parsed()) return rumor::cli::run_relay(relay);
    if (lister.parsed()) return rumor::cli::list_codecs(json);
    if (doctor.parsed()) return rumor::cli::run_doctor(json);
    if (checker.parsed()) return rumor::cli::check_addresses(check);
    if (reporter.parsed()) return rumor::cli::write_report(report);
    return rumor::cli::show_topology(view);
  });
}
