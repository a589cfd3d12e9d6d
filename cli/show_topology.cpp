#include "cli/show_topology.h"

#include <rumor/error.h>

#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/report/drawing.h"
#include "core/util/text.h"
#include "runtime/util/files.h"
#include "topology/graph_spec.h"
#include "topology/yaml.h"

namespace rumor::cli {
namespace {

void print_json(const Topology& topology, double gap) {
  auto edges = nlohmann::ordered_json::array();
  for (const auto& [a, b] : topology.graph.edges()) {
    edges.push_back(std::vector{topology.names[a], topology.names[b]});
  }
  nlohmann::ordered_json json = {
      {"peers", topology.names}, {"edges", edges}, {"spectral_gap", gap}};
  for (const auto& [edge, weight] : topology.graph.weights) json["weights"].push_back(weight);
  if (topology.graph.rotation != Rotation::kNone) json["period"] = topology.graph.period();
  if (topology.relay) json["relay"] = topology.relay->text();
  std::cout << json.dump() << "\n";
}

void print_text(const Topology& topology, double gap) {
  const auto& names = topology.names;
  std::cout << "peers         " << names.size() << "\n"
            << "edges         " << topology.graph.edges().size() << "\n"
            << "spectral gap  " << gap;
  if (topology.graph.rotation != Rotation::kNone) {
    std::cout << " (of the mean of " << topology.graph.period()
              << " rounds, with one neighbour each)";
  } else if (gap < 1 - 1e-9) {
    std::cout << " (disagreement falls tenfold in " << std::ceil(std::log(0.1) / std::log1p(-gap))
              << " rounds)";
  }
  if (topology.relay) std::cout << "\nrelay         " << topology.relay->text();
  std::cout << "\n\n";
  for (Rank rank = 0; rank < names.size(); ++rank) {
    std::cout << names[rank];
    if (!topology.addresses.empty()) {
      std::cout << " ("
                << (topology.is_dial_only(rank) ? "only dials" : topology.addresses[rank].text())
                << ")";
    }
    std::cout << ":";
    for (const Rank other : topology.graph.neighbours(rank)) {
      std::cout << " " << names[other];
      if (!topology.graph.weights.empty()) std::cout << "=" << topology.graph.weight(rank, other);
    }
    std::cout << "\n";
  }
}

}  // namespace

Topology choose_topology(const TopologyArguments& arguments) {
  if (arguments.file.empty()) {
    const std::size_t peers = arguments.peers > 0 || arguments.graph.empty()
                                  ? arguments.peers
                                  : count_nodes(parse_yaml_value(arguments.graph, "--graph"));
    if (peers > 0) return make_topology(arguments.graph, peers, "--graph");
    throw InvalidArgument("give the number of peers, as in -n 8, or a topology file.");
  }
  Topology topology = read_topology(arguments.file);
  if (arguments.peers != 0 && arguments.peers != topology.names.size()) {
    throw InvalidArgument(cat(arguments.file, " lists ", topology.names.size(),
                              " peers, but -n is ", arguments.peers, ". Leave -n out."));
  }
  return topology;
}

int show_topology(const ViewArguments& arguments) {
  const Topology topology = choose_topology(arguments.topology);
  for (const std::string& notice : topology.notices) std::cerr << "rumor: " << notice << "\n";
  if (arguments.svg) {
    const std::string svg = draw_graph(topology.graph, topology.names, "#0072b2");
    if (arguments.svg->empty()) return std::cout << svg, 0;
    return replace_file(*arguments.svg, svg), 0;
  }
  (arguments.json ? print_json : print_text)(topology, spectral_gap(topology.graph));
  return 0;
}

}  // namespace rumor::cli
