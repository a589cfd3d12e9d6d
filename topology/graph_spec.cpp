#include "topology/graph_spec.h"

#include "core/util/text.h"
#include "topology/files/graph_file.h"
#include "topology/generators.h"

namespace rumor {
namespace {

constexpr std::size_t kDefaultDegree = 4;

Graph read_torus(const Setting& spec, Topology& topology) {
  spec.allow_keys({"kind", "rows", "cols"});
  const std::size_t size = topology.names.size();
  const Setting* given_rows = spec.find("rows");
  const Setting* given_cols = spec.find("cols");
  std::size_t rows = given_rows ? given_rows->integer(1, kMaxPeers) : squarest_factor(size);
  const std::size_t cols = given_cols ? given_cols->integer(1, kMaxPeers) : size / rows;
  if (given_cols && !given_rows) rows = size / cols;
  if (rows * cols != size) {
    spec.refuse(cat("a torus of ", rows, " rows and ", cols, " cols has ", rows * cols,
                    " peers, but there are ", size, "."));
  }
  if (rows == 1 && size > 1 && !given_rows && !given_cols) {
    topology.notices.push_back(cat(size, " is prime, so the torus is a ring."));
  }
  return torus_graph(rows, cols);
}

Graph read_random(const Setting& spec, Topology& topology) {
  spec.allow_keys({"kind", "degree", "seed"});
  const std::size_t size = topology.names.size();
  const Setting* given_degree = spec.find("degree");
  const Setting* given_seed = spec.find("seed");
  const std::size_t degree = given_degree ? given_degree->integer(1, kMaxPeers) : kDefaultDegree;
  const std::uint64_t seed = given_seed ? given_seed->integer(0, INT64_MAX) : 0;
  if (degree >= size) {
    topology.notices.push_back(
        cat("degree ", degree, " needs more than ", size, " peers, so the graph is complete."));
  }
  if (degree + 1 >= size) return complete_graph(size);
  if (degree == 1) spec.refuse(cat("degree 1 cannot connect ", size, " peers. Use 2 or more."));
  if (size * degree % 2 == 1) {
    topology.notices.push_back(
        cat(size, " peers cannot all have degree ", degree, ", so one has ", degree - 1, "."));
  }
  return random_graph(size, degree, seed);
}

Graph read_kind(const Setting& spec, Topology& topology) {
  const std::string kind = spec.require("kind").keyword(
      {"ring", "torus", "random", "exponential", "hypercube", "complete",
       name_of(Rotation::kOnePeerExponential), name_of(Rotation::kShiftOne)});
  if (kind == "torus") return read_torus(spec, topology);
  if (kind == "random") return read_random(spec, topology);
  spec.allow_keys({"kind"});
  const std::size_t size = topology.names.size();
  if (kind == "ring") return ring_graph(size);
  if (kind == "complete") return complete_graph(size);
  if (kind == "hypercube") return hypercube_graph(size);
  if (kind == "exponential") return exponential_graph(size);
  return rotating_graph(size, kind == name_of(Rotation::kShiftOne) ? Rotation::kShiftOne
                                                                   : Rotation::kOnePeerExponential);
}

GraphDraft read_edges(const Setting& list, const std::vector<std::string>& names,
                      bool takes_ranks) {
  GraphDraft draft(list.place);
  std::map<std::string, Rank> ranks;
  for (Rank rank = 0; rank < names.size(); ++rank) {
    ranks.emplace(names[rank], draft.node(names[rank], list.place));
    if (takes_ranks) ranks[cat(rank)] = rank;
  }
  const auto read_end = [&](const Setting& end) {
    const auto found = ranks.find(end.text());
    if (found == ranks.end()) {
      end.refuse(cat("an edge names ", quote(end.scalar), ", which is not a peer. ",
                     suggest(end.scalar, {names.begin(), names.end()})));
    }
    return found->second;
  };
  for (const Setting& edge : list.list()) {
    const std::vector<Setting>& items = edge.children;
    if (edge.kind != Setting::Kind::kList || items.size() < 2 || items.size() > 3) {
      edge.refuse("an edge must be a pair of names, as in [a, b], or [a, b, 0.25] with a weight.");
    }
    const Rank first = read_end(items[0]);
    const Rank second = read_end(items[1]);
    if (first == second) edge.refuse(cat("an edge joins ", quote(names[first]), " to itself."));
    draft.add_edge(first, second,
                   items.size() == 3 ? std::optional(items[2].number(-1e300, 1e300)) : std::nullopt,
                   edge.place);
  }
  return draft;
}

GraphDraft read_named_file(const Setting& name, const std::filesystem::path& folder,
                           std::size_t peers) {
  const std::filesystem::path file = folder / name.text();
  if (std::error_code ignored; !std::filesystem::exists(file, ignored)) {
    name.refuse(cat("there is no file ", quote(file.string()), "."));
  }
  return read_graph_file(file, peers);
}

std::optional<GraphDraft> read_draft(const Setting& spec, const GraphContext& context,
                                     const std::vector<std::string>& names) {
  if (spec.find("nodes") != nullptr) {
    spec.allow_keys({"nodes", "edges", "links", "directed", "multigraph", "graph", "weights"});
    return read_node_link(spec);
  }
  if (const Setting* file = spec.find("file")) {
    spec.allow_keys({"file", "weights"});
    return read_named_file(*file, context.folder, names.size());
  }
  if (const Setting* edges = spec.find("edges")) {
    spec.allow_keys({"edges", "weights"});
    return read_edges(*edges, names, context.takes_ranks);
  }
  spec.allow_keys({"kind", "edges", "file", "rows", "cols", "degree", "seed"});
  return std::nullopt;
}

}  // namespace

void read_graph(const Setting& setting, const GraphContext& context, Topology& topology) {
  const Setting spec = setting.with_kind();
  std::optional<GraphDraft> draft = read_draft(spec, context, topology.names);
  const Setting* weights = spec.find("weights");
  if (draft && weights != nullptr && weights->keyword({"given", "metropolis"}) != "given") {
    draft->drop_weights();
  }
  topology.graph =
      draft ? draft->settle(topology.names, topology.notices) : read_kind(spec, topology);
  topology.graph_given = true;
}

std::size_t count_nodes(const Setting& setting) {
  const Setting* file = setting.kind == Setting::Kind::kMap ? setting.find("file") : nullptr;
  return file == nullptr ? 0 : read_named_file(*file, {}, 0).size();
}

std::string write_graph(const Topology& topology) {
  const Graph& graph = topology.graph;
  if (graph.rotation != Rotation::kNone) return cat("graph: ", name_of(graph.rotation), "\n");
  const auto edges = graph.edges();
  // Written out, the edges of a complete graph would soon exceed the limit on a file's size.
  if (graph.weights.empty() && edges.size() == graph.size() * (graph.size() - 1) / 2) {
    return "graph: complete\n";
  }
  std::string text = "graph:\n  edges:\n";
  for (const auto& [a, b] : edges) {
    text += cat("    - [", quote(topology.names[a]), ", ", quote(topology.names[b]),
                graph.weights.empty() ? "" : ", " + shortest(graph.weight(a, b)), "]\n");
  }
  return text;
}

}  // namespace rumor
