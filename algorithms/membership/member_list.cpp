#include "algorithms/membership/member_list.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/util/random.h"
#include "core/util/text.h"

namespace rumor {
namespace {

// A peer that restarts meets a few records from its earlier life. Only a live peer with the same
// name causes many.
constexpr std::size_t kMaxOverwrites = 100;

auto age(const Member& record) { return std::tuple(record.version, record.instance); }

std::uint64_t stamp(const Member& record) {
  return Random(Random(record.id, record.version).next(), record.instance).next();
}

}  // namespace

MemberList::MemberList(const Topology& topology, Member self, bool narrow_tree)
    : topology_(topology),
      self_(std::move(self)),
      narrow_tree_(narrow_tree),
      by_rank_(topology.names.size()) {
  if (self_.id >= topology.names.size()) return;
  self_.links = topology.graph.neighbours(self_.id);
  std::ranges::sort(self_.links);
  if (has_narrow_tree(topology.names.size())) planned_tree_ = explore_depth_first(0);
  tree_ = planned_tree_.empty() ? topology.graph.tree(self_.id) : place_in(planned_tree_);
}

bool MemberList::merge(Rank from, const Members& members) {
  std::size_t newcomers = newcomers_.size();
  for (const Member& record : members.records) {
    if (record.id >= topology_.names.size() && !records_.contains(record.id)) ++newcomers;
    if (record.id != topology_.id_of(record.name) ||
        topology_.names.size() + newcomers > kMaxPeers ||
        record.contact.has_value() != (record.id >= topology_.names.size())) {
      throw Violation{from,
                      cat("sent a record of ", quote(record.name), " that does not fit this run")};
    }
  }
  bool changed = false;
  for (const Member& record : members.records) {
    const auto known = records_.find(record.id);
    if (known != records_.end() && age(known->second) >= age(record)) continue;
    changed = true;
    store(record);
    // This is an old or foreign record in our name. The next announcement replaces it.
    if (record.id == self_.id) ++overwrites_;
    news_[record.id] = from;
  }
  return changed;
}

void MemberList::refresh() {
  const bool has_new_edges = std::exchange(has_new_edges_, false);
  if (std::exchange(explored_links_, self_.links) != self_.links || has_new_edges || !present_)
    find_tree();
  settled_ = std::ranges::none_of(records_, [&](const auto& entry) {
    return entry.second.searching && entry.first != self_.id && is_present(entry.first);
  });
}

void MemberList::find_tree() {
  const auto reached = explore(self_.id);
  present_.emplace();
  for (const auto& [id, visit] : reached) present_->insert(id);
  const Rank root = reached.begin()->first;
  tree_ = place_in(has_narrow_tree(reached.size()) ? explore_depth_first(root) : explore(root));
}

// A depth-first tree can be as deep as the run is large, and each hop delays every collective.
bool MemberList::has_narrow_tree(std::size_t peers) const {
  constexpr std::size_t kMostPeers = 16;
  return narrow_tree_ && peers <= kMostPeers;
}

TreeNode MemberList::place_in(const std::map<Rank, Visit>& visits) const {
  TreeNode place;
  if (const Visit& own = visits.at(self_.id); own.depth > 0) place.parent = own.from;
  for (const Rank other : self_.links) {
    const auto visit = visits.find(other);
    if (visit != visits.end() && visit->second.from == self_.id) place.children.push_back(other);
  }
  return place;
}

std::optional<Rank> MemberList::planned_parent(Rank id) const {
  if (planned_tree_.empty() || id == 0) return topology_.graph.tree(id).parent;
  return planned_tree_.at(id).from;
}

void MemberList::announce(const std::set<Rank>& links, std::optional<Rank> opened, Outbox& outbox) {
  if (has_own_news()) {
    const auto known = records_.find(self_.id);
    self_.version = (known == records_.end() ? 0 : known->second.version) + 1;
    store(self_);
    news_[self_.id] = self_.id;
  }
  for (const Rank link : links) {
    Members members;
    if (link == opened) {
      for (const auto& [id, record] : records_) members.records.push_back(record);
    } else {
      for (const auto& [id, source] : news_) {
        if (source != link) members.records.push_back(records_.at(id));
      }
    }
    if (!members.records.empty()) outbox.push_back({link, std::move(members)});
  }
  news_.clear();
}

bool MemberList::has_own_news() const {
  const auto known = records_.find(self_.id);
  return known == records_.end() || known->second != self_;
}

bool MemberList::has_namesake() const { return overwrites_ > kMaxOverwrites; }

const Member* MemberList::record(Rank id) const {
  if (id == self_.id) return &self_;
  if (id < by_rank_.size()) return by_rank_[id];
  const auto found = records_.find(id);
  return found == records_.end() ? nullptr : &found->second;
}

std::vector<Rank> MemberList::ids() const {
  std::vector<Rank> ids(topology_.names.size());
  for (Rank rank = 0; rank < ids.size(); ++rank) ids[rank] = rank;
  for (auto it = records_.lower_bound(ids.size()); it != records_.end(); ++it)
    ids.push_back(it->first);
  return ids;
}

std::string MemberList::name(Rank id) const {
  if (const Member* known = record(id)) return known->name;
  if (id < topology_.names.size()) return topology_.names[id];
  return id == self_.contact && topology_.contact ? topology_.contact->name : "a newcomer";
}

Address MemberList::address(Rank id) const {
  if (id == self_.contact && topology_.contact) return topology_.contact->address;
  // Under a launcher, a peer may know itself by a loopback address that is of no use to others.
  const Member* known = record(id);
  const bool planned = id < topology_.addresses.size() && !topology_.addresses[id].empty();
  if (known != nullptr &&
      !(planned && known->address.is_loopback() && !topology_.addresses[id].is_loopback())) {
    return known->address;
  }
  return id < topology_.addresses.size() ? topology_.addresses[id] : Address();
}

std::string MemberList::describe(Rank id) const {
  const Address place = address(id);
  return cat("peer ", quote(name(id)), place.empty() ? "" : cat(" (", place.text(), ")"));
}

bool MemberList::is_dial_only(Rank id) const {
  const Member* known = record(id);
  if (known != nullptr) return known->dial_only;
  return id < topology_.names.size() ? topology_.is_dial_only(id) : id != self_.contact;
}

bool MemberList::has_finished(Rank id) const {
  return record(id) != nullptr && record(id)->state == Member::State::kFinished;
}

bool MemberList::has_left(Rank id) const { return record(id) != nullptr && record(id)->has_left(); }

const std::vector<Rank>& MemberList::links(Rank id) const {
  static const std::vector<Rank> none;
  if (const Member* known = record(id)) return known->links;
  return id < topology_.names.size() ? topology_.graph.neighbours(id) : none;
}

bool MemberList::lists(Rank id, Rank other) const {
  return std::ranges::find(links(id), other) != links(id).end();
}

std::vector<Rank> MemberList::planned(Rank id) const {
  std::vector<Rank> ids;
  if (id < topology_.names.size()) {
    ids = topology_.graph.neighbours(id);
  } else if (const Member* known = record(id)) {
    ids.push_back(*known->contact);
  }
  const auto [first, last] = newcomers_.equal_range(id);
  for (auto it = first; it != last; ++it) ids.push_back(it->second);
  return ids;
}

bool MemberList::can_found() const {
  if (self_.contact) return false;
  for (Rank id = self_.id; planned_parent(id);) {
    const Rank parent = *planned_parent(id);
    if (has_finished(parent)) return true;
    if (!lists(id, parent) || !lists(parent, id)) return false;
    if (record(parent) == nullptr || record(parent)->state == Member::State::kTraining) return true;
    id = parent;
  }
  return false;
}

bool MemberList::is_present(Rank id) const {
  return present_ ? present_->contains(id) : id < topology_.names.size();
}

std::vector<Rank> MemberList::present() const {
  std::vector<Rank> all = ids();
  std::erase_if(all, [this](Rank id) { return !is_present(id); });
  return all;
}

std::vector<Rank> MemberList::absent() const {
  std::vector<Rank> all = ids();
  std::erase_if(all, [this](Rank id) { return is_present(id); });
  return all;
}

std::size_t MemberList::reach() const {
  std::size_t most = 0;
  for (const auto& [id, visit] : explore(self_.id)) most = std::max(most, visit.depth);
  return most;
}

// A breadth-first search over the live edges. All peers must get the same tree from it, so it
// treats this peer like any other.
std::map<Rank, MemberList::Visit> MemberList::explore(Rank start) const {
  std::map<Rank, Visit> visits = {{start, {start, 0}}};
  std::vector<Rank> queue = {start};
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const Rank id = queue[next];
    const std::size_t depth = visits.at(id).depth + 1;
    for (const Rank other : links(id)) {
      if (visits.contains(other) || !lists(other, id)) continue;
      visits.emplace(other, Visit{id, depth});
      queue.push_back(other);
    }
  }
  return visits;
}

// The search always goes on to the lowest id, so that all peers get the same tree.
std::map<Rank, MemberList::Visit> MemberList::explore_depth_first(Rank start) const {
  std::map<Rank, Visit> visits = {{start, {start, 0}}};
  for (std::vector<Rank> path = {start}; !path.empty();) {
    const Rank id = path.back();
    std::optional<Rank> next;
    for (const Rank other : links(id)) {
      if (!visits.contains(other) && lists(other, id)) next = std::min(other, next.value_or(other));
    }
    if (next) visits.emplace(*next, Visit{id, path.size()});
    next ? path.push_back(*next) : path.pop_back();
  }
  return visits;
}

void MemberList::store(const Member& record) {
  const auto [place, added] = records_.try_emplace(record.id);
  if (!added) view_ -= stamp(place->second);
  view_ += stamp(record);
  if (record.id != self_.id && (added || record.links != place->second.links))
    has_new_edges_ = true;
  if (record.contact != place->second.contact) {
    std::erase_if(newcomers_, [&](const auto& entry) { return entry.second == record.id; });
    if (record.contact) newcomers_.emplace(*record.contact, record.id);
  }
  place->second = record;
  if (record.id < by_rank_.size()) by_rank_[record.id] = &place->second;
}

}  // namespace rumor
