#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "topology/graph.h"

namespace rumor {

/// A graph as the user wrote it, before its nodes are matched with peers. Each `place`, such as
/// "graph.edges:7", starts the message of any InvalidArgument about that item.
class GraphDraft {
 public:
  explicit GraphDraft(std::string place) : place_(std::move(place)) {}

  std::size_t size() const { return labels_.size(); }
  /// Adds the node if it is new, and returns its number.
  std::size_t node(const std::string& label, const std::string& place);
  /// Adds the nodes 0 to `count` - 1, which stand for those ranks whatever the peers' names.
  void add_ranks(std::size_t count, const std::string& place);
  /// An edge from a node to itself gives the weight that the node keeps.
  void add_edge(std::size_t from, std::size_t to, std::optional<double> weight,
                const std::string& place);
  /// Each edge must be given in both directions.
  void set_directed() { directed_ = true; }
  void drop_weights();

  /// Matches the nodes with these peers, and returns the graph. Throws InvalidArgument unless it is
  /// connected and has valid weights.
  Graph settle(const std::vector<std::string>& names, std::vector<std::string>& notices) const;

 private:
  struct Entry {
    std::optional<double> weight;
    std::string place;
  };

  std::vector<Rank> match(const std::vector<std::string>& names,
                          std::vector<std::string>& notices) const;
  std::vector<Rank> match_in_order(const std::vector<std::string>& names,
                                   std::vector<std::string>& notices) const;
  void check_mirror(const Edge& edge, const Entry& entry) const;
  bool check_rows() const;

  std::string place_;
  std::vector<std::string> labels_;
  std::vector<std::string> places_;
  std::map<std::string, std::size_t> numbers_;
  std::map<Edge, Entry> entries_;
  std::optional<std::string>
      // The error for an edge with two different weights. It is thrown unless the weights are
      // ignored.
      clash_;
  bool ranked_ = false;
  bool directed_ = false;
};

}  // namespace rumor
