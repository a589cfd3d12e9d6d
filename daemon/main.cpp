#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "daemon/trainer.h"
#include "runtime/util/command.h"

int main(int argc, char** argv) {
  std::string job_file;
  rumor::Options own;
  std::string out;
  bool fresh = false;
  std::vector<std::string> overrides;

  CLI::App app("Trains one peer of a job, and gossips with its neighbours.", "rumord");
  app.set_version_flag("--version", "rumord " RUMOR_VERSION);
  app.add_option("job", job_file, "The job file")->required()->type_name("JOB.yaml");
  app.add_option("--topology", own.topology, "The topology file (default: RUMOR_TOPOLOGY)")
      ->type_name("FILE");
  app.add_option("--name", own.name, "This peer's name in it (default: RUMOR_PEER)")
      ->type_name("NAME");
  app.add_option("--join", own.join, "Join the run of the peer there, with no topology file")
      ->type_name("HOST:PORT");
  app.add_option("--address", own.address, "With --join: where the others reach this peer")
      ->type_name("HOST:PORT");
  app.add_option("--listen", own.listen, "Where to listen, if not on this peer's address")
      ->type_name("HOST:PORT");
  app.add_option("--tls", own.tls, "The folder that `rumor certs` made (default: RUMOR_TLS)")
      ->type_name("DIR");
  app.add_flag("--fresh", fresh, "Remove this peer's checkpoints, and start from step 0");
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
    // A job writes its own log, with more in it than a program's.
    unsetenv("RUMOR_LOG_DIR");
    rumor::daemon::Job job = rumor::daemon::read_job(job_file, overrides);
    using rumor::Options;
    for (const auto field : {&Options::topology, &Options::name, &Options::join, &Options::address,
                             &Options::listen, &Options::tls}) {
      job.gossip.*field = own.*field;
    }
    job.gossip.interrupted = [] { return rumor::stop_signal() != 0; };
    if (out.empty()) out = "runs" / std::filesystem::path(job_file).stem();
    // With this, a limit on file size makes a write fail, as a full disk does.
    std::signal(SIGXFSZ, SIG_IGN);
    std::cout << rumor::daemon::train(job, out, fresh) << "\n";
    return 0;
  });
}
