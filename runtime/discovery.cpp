#include "runtime/discovery.h"

#include <rumor/error.h>

#include "core/text.h"
#include "runtime/launchers.h"

namespace rumor {
namespace {

std::string option_or_variable(const std::string& option, const char* variable) {
  return option.empty() ? environment_variable(variable) : option;
}

void place_by_file(const std::string& file, const std::string& name,
                   const std::optional<Launch>& launch, Placement& placement) {
  placement.topology = read_topology(file);
  const Topology& topology = placement.topology;
  if (!name.empty()) {
    placement.rank = topology.rank_of(name);
  } else if (launch && launch->size == topology.names.size()) {
    placement.rank = launch->rank;
  } else {
    throw InvalidArgument(cat("which peer of ", file, " is this? Give a name, or set RUMOR_PEER."));
  }
  placement.listen = topology.addresses[placement.rank];
  if (topology.names.size() > 1 && !placement.listen->is_loopback() && placement.token.empty() &&
      !topology.insecure) {
    throw InvalidArgument(cat(
        file, ": peer ", quote(placement.name()), " listens on ", placement.listen->text(),
        ", beyond loopback, with no token. Set ",
        "RUMOR_TOKEN to one secret on every peer, or write \"insecure: true\" ", "in this file."));
  }
}

void place_by_launch(const Launch& launch, Placement& placement) {
  placement.topology = make_topology("", launch.size, "");
  placement.topology.run = launch.run;
  placement.rank = launch.rank;
  if (launch.size == 1) return;
  placement.rendezvous = launch.rendezvous;
  if (!launch.rendezvous.is_loopback() && placement.token.empty()) {
    throw InvalidArgument(cat("the peers meet at ", launch.rendezvous.text(), ", beyond loopback, ",
                              "with no token. Export RUMOR_TOKEN with one secret to every rank."));
  }
}

}  // namespace

Placement discover(const Options& options) {
  const std::string file = option_or_variable(options.topology, "RUMOR_TOPOLOGY");
  const std::string name = option_or_variable(options.name, "RUMOR_PEER");
  if (file.empty() && !name.empty()) {
    throw InvalidArgument(
        cat("peer ", quote(name), " has no topology file. Give one, or set RUMOR_TOPOLOGY."));
  }
  const auto launch = name.empty() ? find_launch(environment_variable) : std::nullopt;

  Placement placement;
  placement.token = trim(option_or_variable(options.token, "RUMOR_TOKEN"));
  if (!file.empty()) {
    place_by_file(file, name, launch, placement);
  } else if (launch) {
    place_by_launch(*launch, placement);
  } else {
    placement.topology = make_topology("", 1, "");
    placement.topology.notices.emplace_back(
        "found no topology and no launcher, so this peer runs alone. Start several with `rumor "
        "launch -n N`.");
    return placement;
  }
  if (!options.graph.empty()) {
    Topology chosen = make_topology(options.graph, placement.topology.names.size(), "option graph");
    placement.topology.graph = std::move(chosen.graph);
    placement.topology.notices = std::move(chosen.notices);
  }
  return placement;
}

}  // namespace rumor
