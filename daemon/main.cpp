#include <CLI/CLI.hpp>
#include <iomanip>
#include <iostream>

#include "daemon/trainer.h"
#include "runtime/command.h"

int main(int argc, char** argv) {
  std::string job_file;
  std::string topology;
  std::string name;
  std::string out;
  std::vector<std::string> overrides;

  CLI::App app("Trains one peer of a job, and gossips with its neighbours.", "rumord");
  app.set_version_flag("--version", "rumord " RUMOR_VERSION);
  app.add_option("job", job_file, "The job file")->required()->type_name("JOB.yaml");
  app.add_option("--topology", topology, "The topology file (default: RUMOR_TOPOLOGY)")
      ->type_name("FILE");
  app.add_option("--name", name, "This peer's name in it (default: RUMOR_PEER)")->type_name("NAME");
  app.add_option("--out", out, "Where the results go (default: runs/JOB)")->type_name("DIR");
  app.add_option("--set", overrides, "Override a key of the job, as in gossip.codec=minmax4")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : rumor::kExitBadInput;
  }

  return rumor::run_command("rumord", [&] {
    rumor::catch_stop_signals();
    rumor::daemon::Job job = rumor::daemon::read_job(job_file, overrides);
    job.gossip.topology = topology;
    job.gossip.name = name;
    job.gossip.interrupted = [] { return rumor::stop_signal() != 0; };
    if (out.empty()) out = "runs" / std::filesystem::path(job_file).stem();
    const auto summary = rumor::daemon::train(job, out);
    std::cout << "test accuracy " << std::fixed << std::setprecision(2) << summary.test_accuracy
              << "%; results in " << out << "\n";
    return 0;
  });
}
