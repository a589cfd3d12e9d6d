#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "algorithms/node/messages.h"
#include "topology/topology.h"

namespace rumor {

/// The member list: each peer's latest word on which of its links are open.
///
/// An edge is live if both ends list it, and a peer is present if live edges lead to it. So nobody
/// is ever declared dead, and a peer that one neighbour cannot reach stays while another can. A
/// peer with no record has the links of the topology, so a run without faults sends none.
class MemberList {
 public:
  /// `topology` must outlive the roster. `self` needs no version and no links.
  MemberList(const Topology& topology, Member self);

  const Topology& topology() const { return topology_; }
  /// The draft of this peer's record. A change counts from the next `refresh` or `announce`.
  Member& self() { return self_; }
  const Member& self() const { return self_; }

  /// Has the next `announce` give the draft a new version, though nothing else has changed.
  void renew() { self_.version = 0; }

  /// Equal on two peers if their records are.
  std::uint64_t view() const { return view_; }

  /// Throws Violation if the records cannot be. Returns whether any was news.
  bool merge(Rank from, const Members& members);
  /// Works out who is present.
  void refresh();
  /// Floods the news, and the draft if it has changed. A link that has just opened gets all.
  void announce(const std::set<Rank>& links, std::optional<Rank> opened, Outbox& outbox);
  /// Whether another peer keeps overwriting this one's record.
  bool has_namesake() const;

  /// Null if the peer has the topology's links, or is unknown.
  const Member* record(Rank id) const;
  std::vector<Rank> ids() const;
  std::string name(Rank id) const;
  Address address(Rank id) const;
  /// Such as `peer "a" (node1:7400)`.
  std::string describe(Rank id) const;
  bool is_dial_only(Rank id) const;
  bool has_finished(Rank id) const;
  bool has_left(Rank id) const;
  const std::vector<Rank>& links(Rank id) const;
  bool lists(Rank id, Rank other) const;
  /// Its neighbours in the topology, its contact, and the newcomers whose contact it is.
  std::vector<Rank> planned(Rank id) const;

  /// Whether the weights that the run was founded with can still come down the topology's tree.
  bool can_found() const;

  bool is_present(Rank id) const;
  std::vector<Rank> present() const;
  /// Whether no present peer is searching.
  bool is_settled() const { return settled_ && !self_.searching; }
  /// This peer's place in the breadth-first tree from the lowest present id.
  const TreeNode& tree() const { return tree_; }
  /// The most live edges that lie between this peer and another.
  std::size_t reach() const;

 private:
  struct Visit {
    Rank from;
    std::size_t depth;
  };
  std::map<Rank, Visit> explore(Rank start) const;
  void find_tree();
  void store(const Member& record);

  const Topology& topology_;
  Member self_;
  std::map<Rank, Member> records_;
  std::multimap<Rank, Rank> newcomers_;  // By contact.
  std::uint64_t view_ = 0;
  std::map<Rank, Rank> news_;  // From whom each came.
  std::size_t overwrites_ = 0;
  std::optional<std::map<Rank, Visit>> present_;  // None for all of the topology.
  bool has_new_edges_ = false;
  std::vector<Rank> explored_links_;
  bool settled_ = true;
  TreeNode tree_;
};

}  // namespace rumor
