#include "runtime/discovery.h"

#include <rumor/error.h>

#include "core/text.h"

namespace rumor {
namespace {

std::string option_or_variable(const std::string& option, const char* variable) {
  return option.empty() ? environment_variable(variable) : option;
}

}  // namespace

Placement discover(const Options& options) {
  const std::string file = option_or_variable(options.topology, "RUMOR_TOPOLOGY");
  const std::string name = option_or_variable(options.name, "RUMOR_PEER");
  Placement placement;
  placement.token = trim(option_or_variable(options.token, "RUMOR_TOKEN"));
  if (file.empty()) {
    if (!name.empty()) {
      throw InvalidArgument(
          cat("peer ", quote(name), " has no topology file. Give one, or set ", "RUMOR_TOPOLOGY."));
    }
    placement.topology = make_topology("ring", 1, "");
    placement.topology.notices.emplace_back(
        "no topology is set, so this peer runs alone. Start several with `rumor launch -n N`.");
    return placement;
  }

  placement.topology = read_topology(file);
  const Topology& topology = placement.topology;
  if (name.empty()) {
    throw InvalidArgument(cat("which peer of ", file, " is this? Give a name, or set RUMOR_PEER."));
  }
  placement.rank = topology.rank_of(name);
  const Address& address = topology.addresses[placement.rank];
  if (topology.names.size() > 1 && !address.is_loopback() && placement.token.empty() &&
      !topology.insecure) {
    throw InvalidArgument(cat(file, ": peer ", quote(name), " listens on ", address.text(),
                              ", beyond loopback, with no token. Set RUMOR_TOKEN to one secret on ",
                              "every peer, or write \"insecure: true\" in this file."));
  }
  return placement;
}

}  // namespace rumor
