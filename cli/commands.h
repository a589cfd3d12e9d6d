#pragma once

#include <cstddef>
#include <string>
#include <vector>

// The subcommands of `rumor`. Each returns its exit status, or throws.
namespace rumor::cli {

/// A topology file, or else a graph and a number of peers.
struct TopologyArguments {
  std::string file;
  std::string graph = "ring";
  std::size_t peers = 0;  ///< 0 if not given.
};

struct LaunchArguments {
  TopologyArguments topology;
  std::string out;
  std::vector<std::string> overrides;
  std::string job;
  std::vector<std::string> command;  ///< What follows `--`.
};

int launch(const LaunchArguments& arguments);
int show_topology(const TopologyArguments& arguments, bool json);

}  // namespace rumor::cli
