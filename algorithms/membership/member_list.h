#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_set>
#include <vector>

#include "algorithms/node/messages.h"
#include "topology/topology.h"

namespace rumor {

/// Each peer's latest record, which says which of its links are open.
///
/// An edge is live if both ends list it, and a peer is present if live edges lead to it. So nobody
/// is ever declared dead, and a peer that one neighbour cannot reach stays while another can. A
/// peer without a record has the links of the topology, so a run without faults sends no records.
class MemberList {
 public:
  /// `topology` must outlive this. `self` needs no version and no links. With `narrow_tree`,
  /// the spanning tree of a small run is depth-first, so that each uplink carries few copies of a
  /// mean.
  MemberList(const Topology& topology, Member self, bool narrow_tree = false);
  MemberList(const MemberList&) = delete;
  MemberList& operator=(const MemberList&) = delete;

  const Topology& topology() const { return topology_; }
  /// This peer's own record. A change takes effect at the next `refresh` or `announce`.
  Member& self() { return self_; }
  const Member& self() const { return self_; }

  /// Makes the next `announce` send this peer's record with a new version, even if nothing else has
  /// changed.
  void renew() { self_.version = 0; }

  /// A checksum of all records. Two peers with the same records have the same view.
  std::uint64_t view() const { return view_; }

  /// Takes in a neighbour's records, and returns whether any was new. Throws Violation if one does
  /// not fit this run.
  bool merge(Rank from, const Members& members);
  /// Works out who is present.
  void refresh();
  /// Sends the new records on all links, including this peer's own if it has changed. The link that
  /// has just `opened` gets all records.
  void announce(const std::set<Rank>& links, std::optional<Rank> opened, Outbox& outbox);
  /// Whether this peer's record has changed since the last `announce`.
  bool has_own_news() const;
  /// Whether another peer with the same name keeps overwriting this peer's record.
  bool has_namesake() const;

  /// Returns null if the peer still has the topology's links, or is unknown.
  const Member* record(Rank id) const;
  std::vector<Rank> ids() const;
  std::string name(Rank id) const;
  Address address(Rank id) const;
  /// Returns text such as `peer "a" (node1:7400)`.
  std::string describe(Rank id) const;
  bool is_dial_only(Rank id) const;
  bool has_finished(Rank id) const;
  bool has_left(Rank id) const;
  const std::vector<Rank>& links(Rank id) const;
  bool lists(Rank id, Rank other) const;
  /// The peers that this id would link to without faults: its neighbours in the topology, its
  /// contact, and the newcomers that joined through it.
  std::vector<Rank> planned(Rank id) const;

  /// Whether the weights that the run was founded with can still come down the topology's tree.
  bool can_found() const;

  bool is_present(Rank id) const;
  std::vector<Rank> present() const;
  std::vector<Rank> absent() const;
  /// Whether no present peer is searching.
  bool is_settled() const { return settled_ && !self_.searching; }
  /// This peer's place in the spanning tree from the lowest present id.
  const TreeNode& tree() const { return tree_; }
  /// The number of hops from this peer to the farthest present peer.
  std::size_t reach() const;

 private:
  struct Visit {
    Rank from;
    std::size_t depth;
  };
  std::map<Rank, Visit> explore(Rank start) const;
  std::map<Rank, Visit> explore_depth_first(Rank start) const;
  bool has_narrow_tree(std::size_t peers) const;
  TreeNode place_in(const std::map<Rank, Visit>& visits) const;
  std::optional<Rank> planned_parent(Rank id) const;
  void find_tree();
  void store(const Member& record);

  const Topology& topology_;
  Member self_;
  const bool narrow_tree_;
  std::map<Rank, Visit> planned_tree_;  // Empty if it is the topology's own tree.
  std::map<Rank, Member> records_;
  std::vector<const Member*> by_rank_;  // A faster index of the topology's peers in `records_`.
  // Maps each contact to the newcomers that joined through it.
  std::multimap<Rank, Rank> newcomers_;
  std::uint64_t view_ = 0;
  std::map<Rank, Rank> news_;  // The records to announce, each with the neighbour that sent it.
  std::size_t overwrites_ = 0;
  // The present peers. None means all peers of the topology.
  std::optional<std::unordered_set<Rank>> present_;
  bool has_new_edges_ = false;
  std::vector<Rank> explored_links_;
  bool settled_ = true;
  TreeNode tree_;
};

}  // namespace rumor
