#include "topology/graph_draft.h"

#include <rumor/error.h>

#include <cmath>
#include <numeric>
#include <variant>

#include "core/util/text.h"

namespace rumor {
namespace {

// A row with three weights of 0.333 must pass.
constexpr double kRowTolerance = 2e-3;
constexpr double kMirrorTolerance = 1e-6;
constexpr const char* kOrIgnore = R"( To ignore the weights, add "weights: metropolis" to graph.)";

template <typename... Parts>
[[noreturn]] void refuse_at(const std::string& place, const Parts&... problem) {
  throw InvalidArgument(cat(place, ": ", problem...));
}

// Returns a key that sorts labels as Python would: numbers by value, and tuples item by item.
std::vector<std::variant<double, std::string_view>> order_of(std::string_view label) {
  std::vector<std::variant<double, std::string_view>> items;
  for (std::string_view item : split(label, ',')) {
    item.remove_prefix(std::min(item.find_first_not_of('('), item.size()));
    item = item.substr(0, item.find(')'));
    const std::optional<double> number = parse_number(item);
    number ? items.emplace_back(*number) : items.emplace_back(item);
  }
  return items;
}

bool is_bipartite(const Graph& graph) {
  const auto is_odd = [&](Rank rank) {
    bool odd = false;
    for (; rank != 0; rank = *graph.tree(rank).parent) odd = !odd;
    return odd;
  };
  return std::ranges::all_of(graph.edges(),
                             [&](const Edge& it) { return is_odd(it.first) != is_odd(it.second); });
}

}  // namespace

std::size_t GraphDraft::node(const std::string& label, const std::string& place) {
  const auto [found, added] = numbers_.emplace(label, size());
  if (!added) return found->second;
  if (ranked_) refuse_at(place, "node ", quote(label), " is not one of 0 to ", size() - 1, ".");
  if (size() == kMaxPeers) refuse_at(place, "more than ", kMaxPeers, " nodes.");
  labels_.push_back(label);
  places_.push_back(place);
  return found->second;
}

void GraphDraft::add_ranks(std::size_t count, const std::string& place) {
  for (Rank rank = 0; rank < count; ++rank) node(cat(rank), place);
  ranked_ = true;
}

void GraphDraft::add_edge(std::size_t from, std::size_t to, std::optional<double> weight,
                          const std::string& place) {
  const auto [first, added] = entries_.emplace(Edge(from, to), Entry{weight, place});
  if (added || first->second.weight == weight || clash_) return;
  clash_ = cat(place, ": the edge from ", quote(labels_[from]), " to ", quote(labels_[to]),
               " has another weight at ", first->second.place, ". Keep one.");
}

void GraphDraft::drop_weights() {
  for (auto& [edge, entry] : entries_) entry.weight.reset();
  clash_.reset();
}

Graph GraphDraft::settle(const std::vector<std::string>& names,
                         std::vector<std::string>& notices) const {
  if (clash_) throw InvalidArgument(*clash_);
  const std::vector<Rank> ranks = match(names, notices);
  std::vector<Edge> edges;
  std::map<Edge, double> weights;
  for (const auto& [edge, entry] : entries_) {
    check_mirror(edge, entry);
    if (edge.first == edge.second || entry.weight == 0) continue;
    edges.emplace_back(std::minmax(ranks[edge.first], ranks[edge.second]));
    if (entry.weight) weights.emplace(edges.back(), *entry.weight);
  }
  const bool keeps_nothing = !weights.empty() && !check_rows();
  Graph graph(names.size(), edges);
  if (const auto apart = graph.unreachable(); !apart.empty()) {
    refuse_at(place_, "the graph is disconnected: no path leads from ", quote(names[0]), " to ",
              quote(names[apart[0]]),
              apart.size() > 1 ? cat(" or to ", apart.size() - 1, " more") : "",
              ". Add an edge between them.");
  }
  if (keeps_nothing && is_bipartite(graph)) {
    refuse_at(place_,
              "no peer keeps any weight for itself, so two halves of this graph would swap ",
              "their models for ever.", kOrIgnore);
  }
  graph.weights = std::move(weights);
  return graph;
}

std::vector<Rank> GraphDraft::match(const std::vector<std::string>& names,
                                    std::vector<std::string>& notices) const {
  std::vector<Rank> by_name;
  std::vector<Rank> by_number;
  std::optional<std::size_t> stranger;
  bool names_any = false;
  for (std::size_t node = 0; node < size(); ++node) {
    const Rank rank = std::ranges::find(names, labels_[node]) - names.begin();
    const std::optional<std::int64_t> number = parse_integer(labels_[node]);
    if (number && *number >= 0 && *number < std::ssize(names) && cat(*number) == labels_[node]) {
      by_number.push_back(*number);
    }
    if (rank < names.size()) by_name.push_back(rank);
    if (rank == names.size() && !stranger) stranger = node;
    names_any = names_any || (rank < names.size() && !number);
  }
  if (!stranger && !ranked_) return by_name;
  if (by_number.size() == size() && size() == names.size()) return by_number;
  if (!names_any) return match_in_order(names, notices);
  refuse_at(places_[*stranger], "node ", quote(labels_[*stranger]), " is not a peer. ",
            suggest(labels_[*stranger], {names.begin(), names.end()}));
}

std::vector<Rank> GraphDraft::match_in_order(const std::vector<std::string>& names,
                                             std::vector<std::string>& notices) const {
  if (size() != names.size()) {
    refuse_at(size() > names.size() && !ranked_ ? places_[names.size()] : place_, "the graph has ",
              size(), " nodes, but there are ", names.size(), " peers.");
  }
  std::vector<std::size_t> nodes(size());
  std::iota(nodes.begin(), nodes.end(), 0);
  std::ranges::sort(nodes, {}, [this](std::size_t node) {
    return std::pair(order_of(labels_[node]), std::string_view(labels_[node]));
  });
  std::vector<Rank> ranks(size());
  for (Rank rank = 0; rank < size(); ++rank) ranks[nodes[rank]] = rank;
  notices.push_back(
      cat("the graph's nodes go to the peers in sorted order: ", quote(labels_[nodes[0]]), " is ",
          names[0], ", and ", quote(labels_[nodes.back()]), " is ", names.back(), "."));
  return ranks;
}

void GraphDraft::check_mirror(const Edge& edge, const Entry& entry) const {
  const std::string& from = labels_[edge.first];
  const std::string& to = labels_[edge.second];
  const Entry& first = entries_.begin()->second;
  if (entry.weight.has_value() != first.weight.has_value()) {
    refuse_at((entry.weight ? first : entry).place, "this edge has no weight, but the one at ",
              (entry.weight ? entry : first).place, " has. Give all or none.");
  }
  if (entry.weight && *entry.weight < 0) {
    refuse_at(entry.place, "row ", quote(from), " has the weight ", *entry.weight, " for ",
              quote(to), ", but none may be negative.");
  }
  const auto mirror = entries_.find({edge.second, edge.first});
  if (mirror == entries_.end() && !directed_) return;
  if (mirror == entries_.end() && !entry.weight) {
    refuse_at(entry.place, "an edge leads from ", quote(from), " to ", quote(to),
              ", but none back. Graphs must be symmetric.");
  }
  const double back = mirror == entries_.end() ? 0 : mirror->second.weight.value_or(0);
  if (entry.weight && std::abs(*entry.weight - back) > kMirrorTolerance) {
    refuse_at(entry.place, "row ", quote(from), " has the weight ", *entry.weight, " for ",
              quote(to), ", but row ", quote(to), " has ", back, " for it. ",
              "Weights must be symmetric.", kOrIgnore);
  }
}

// Returns whether any node keeps some weight for itself.
bool GraphDraft::check_rows() const {
  std::vector<double> shared(size());
  std::vector<const Entry*> last(size());
  for (const auto& [edge, entry] : entries_) {
    const auto [from, to] = edge;
    last[from] = &entry;
    if (from == to) continue;
    shared[from] += *entry.weight;
    if (entries_.contains({to, from})) continue;
    shared[to] += *entry.weight;
    if (last[to] == nullptr) last[to] = &entry;
  }
  for (std::size_t row = 0; row < size(); ++row) {
    const auto own = entries_.find({row, row});
    const double sum =
        own != entries_.end() ? shared[row] + *own->second.weight : std::max(shared[row], 1.0);
    if (std::abs(sum - 1) <= kRowTolerance) continue;
    refuse_at(last[row]->place, "the weights of row ", quote(labels_[row]), " sum to ", sum,
              ", but must be stochastic: 1, with what it keeps for itself.", kOrIgnore);
  }
  return std::ranges::min(shared) < 1 - kRowTolerance;
}

}  // namespace rumor
