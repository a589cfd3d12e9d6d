#include "cli/show_topology.h"

#include <rumor/error.h>

#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "core/text.h"

namespace rumor::cli {
namespace {

void print_json(const Topology& topology, double gap) {
  auto edges = nlohmann::ordered_json::array();
  for (const auto& [a, b] : topology.graph.edges()) {
    edges.push_back(std::vector{topology.names[a], topology.names[b]});
  }
  const nlohmann::ordered_json json = {
      {"peers", topology.names}, {"edges", edges}, {"spectral_gap", gap}};
  std::cout << json.dump() << "\n";
}

void print_text(const Topology& topology, double gap) {
  const auto& names = topology.names;
  std::cout << "peers         " << names.size() << "\n"
            << "edges         " << topology.graph.edges().size() << "\n"
            << "spectral gap  " << gap;
  if (gap < 1 - 1e-9) {
    std::cout << " (disagreement falls tenfold in " << std::ceil(std::log(0.1) / std::log1p(-gap))
              << " rounds)";
  }
  std::cout << "\n\n";
  for (Rank rank = 0; rank < names.size(); ++rank) {
    std::cout << names[rank];
    if (!topology.addresses.empty()) {
      std::cout << " ("
                << (topology.is_dial_only(rank) ? "only dials" : topology.addresses[rank].text())
                << ")";
    }
    std::cout << ":";
    for (const Rank other : topology.graph.neighbours(rank)) std::cout << " " << names[other];
    std::cout << "\n";
  }
}

}  // namespace

Topology choose_topology(const TopologyArguments& arguments) {
  if (arguments.file.empty() && arguments.peers == 0) {
    throw InvalidArgument("give the number of peers, as in -n 8, or a topology file.");
  }
  if (arguments.file.empty()) return make_topology(arguments.graph, arguments.peers, "--graph");
  Topology topology = read_topology(arguments.file);
  if (arguments.peers != 0 && arguments.peers != topology.names.size()) {
    throw InvalidArgument(cat(arguments.file, " lists ", topology.names.size(),
                              " peers, but -n is ", arguments.peers, ". Leave -n out."));
  }
  return topology;
}

int show_topology(const TopologyArguments& arguments, bool json) {
  const Topology topology = choose_topology(arguments);
  for (const std::string& notice : topology.notices) std::cerr << "rumor: " << notice << "\n";
  if (topology.names.size() > 1500)
    std::cerr << "rumor: computing the spectral gap takes a while.\n";
  (json ? print_json : print_text)(topology, spectral_gap(topology.graph));
  return 0;
}

}  // namespace rumor::cli
