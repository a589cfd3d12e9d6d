#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "runtime/discovery/discovery.h"
#include "runtime/discovery/ports.h"
#include "runtime/relay/relay_server.h"
#include "topology/topology.h"

namespace rumor::cli {

/// The folder of a local run, with its topology and token files. While this object lives, no other
/// launch can take the folder, and no other program can take the peers' ports. If the
/// topology's relay is on another machine, this runs one in its place.
class RunFolder {
 public:
  RunFolder(const TopologyArguments& source, const std::string& out);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path topology_file() const { return path_ / "topology.yaml"; }
  const Topology& topology() const { return topology_; }
  const std::string& token() const { return token_; }
  const Credentials& credentials() const { return credentials_; }

 private:
  Topology topology_;
  std::filesystem::path path_;
  std::string token_;
  Credentials credentials_;
  std::optional<Descriptor> claim_;
  std::vector<PortReservation> ports_;
  std::optional<PortReservation> relay_port_;
  std::optional<RelayServer> relay_;
};

/// The token of the launch that wrote that topology file, or "" if none did.
std::string token_of_launch(const std::filesystem::path& topology_file);

}  // namespace rumor::cli
