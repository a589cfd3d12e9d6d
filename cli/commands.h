#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

// The subcommands of `rumor`. Each returns its exit status, or throws.
namespace rumor::cli {

/// A topology file, or else a graph and a number of peers.
struct TopologyArguments {
  std::string file;
  std::string graph;      ///< Empty if not given.
  std::size_t peers = 0;  ///< 0 if not given.
};

struct LaunchArguments {
  TopologyArguments topology;
  std::string out;
  std::vector<std::string> overrides;
  std::string job;
  std::vector<std::string> command;  ///< What follows `--`.
  bool restart = false;
  bool fresh = false;
};

struct RemoteArguments {
  std::string target;  ///< An address, a topology file or the folder of a launch.
  std::string topology;
  std::string tls;
  bool json = false;
  bool watch = false;
  double every = 2;  ///< Seconds.
};

struct CheckArguments {
  std::string topology;
  std::string name;  ///< The peer in whose place to listen, if any.
  std::string tls;
  std::optional<double> wait;
  bool json = false;
};

struct ReportArguments {
  std::vector<std::string> folders;
  std::string out = "report.html";
};

struct ViewArguments {
  TopologyArguments topology;
  bool json = false;
  std::optional<std::string> svg;  ///< A file, or empty for the standard output.
};

struct CertsArguments {
  TopologyArguments topology;
  std::vector<std::string> names;
  std::string out;
  int days = 825;
};

struct RelayArguments {
  std::string listen;
  std::string tls;
  bool insecure = false;
};

int launch(const LaunchArguments& arguments);
int show_topology(const ViewArguments& arguments);
int check_addresses(const CheckArguments& arguments);
int write_report(const ReportArguments& arguments);
int list_codecs(bool json);
int run_doctor(bool json);
int show_status(const RemoteArguments& arguments);
int stop_run(const RemoteArguments& arguments);
int make_certs(const CertsArguments& arguments);
int run_relay(const RelayArguments& arguments);

}  // namespace rumor::cli
