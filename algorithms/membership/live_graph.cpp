#include "algorithms/membership/live_graph.h"

#include <algorithm>

namespace rumor {
namespace {

// A breadth-first search from `starts`. It follows `next`, and passes only through ids that `admit`
// accepts.
template <typename Next, typename Admit>
std::vector<Rank> flood(const std::vector<Rank>& starts, const Next& next, const Admit& admit) {
  std::vector<Rank> found;
  std::set<Rank> seen;
  const auto visit = [&](const std::vector<Rank>& ids) {
    for (const Rank id : ids) {
      if (seen.insert(id).second && admit(id)) found.push_back(id);
    }
  };
  visit(starts);
  // `visit` appends to `found`, so this cannot be a range loop.
  std::size_t done = 0;
  while (done < found.size()) visit(next(found[done++]));
  return found;
}

}  // namespace

LiveGraph::LiveGraph(const MemberList& member_list) : member_list_(member_list) {
  std::set<Rank> grouped;
  for (const Rank id : member_list.ids()) {
    if (member_list.is_present(id) || grouped.contains(id)) continue;
    std::set<Rank> rim;
    const auto group = flood(
        {id}, [&](Rank it) { return member_list.planned(it); },
        [&](Rank it) {
          if (member_list.is_present(it)) rim.insert(it);
          return !member_list.is_present(it);
        });
    grouped.insert(group.begin(), group.end());
    bridge(rim);
  }
}

// Connects the present peers around a group of absent ones. Without a relay, two peers that only
// dial cannot link. So a path runs through the peers that listen, and each dial-only peer links to
// one of them, or else to any present peer that listens. With a relay, every peer listens.
void LiveGraph::bridge(const std::set<Rank>& rim) {
  const auto listens = [this](Rank id) {
    return member_list_.topology().relay || !member_list_.is_dial_only(id);
  };
  std::vector<Rank> path;
  std::ranges::copy_if(rim, std::back_inserter(path), listens);
  for (std::size_t i = 1; i < path.size(); ++i) add(path[i - 1], path[i]);
  if (path.empty() && rim.size() > 1) {
    const std::vector<Rank> present = member_list_.present();
    const auto host = std::ranges::find_if(present, listens);
    if (host != present.end()) path.push_back(*host);
  }
  std::size_t turn = 0;
  for (const Rank id : rim) {
    if (!listens(id) && !path.empty()) add(id, path[turn++ % path.size()]);
  }
}

void LiveGraph::add(Rank a, Rank b) {
  bridges_.emplace(a, b);
  bridges_.emplace(b, a);
}

std::vector<Rank> LiveGraph::wanted(Rank id) const {
  std::vector<Rank> ids = member_list_.planned(id);
  const auto [first, last] = bridges_.equal_range(id);
  for (auto it = first; it != last; ++it) ids.push_back(it->second);
  std::erase_if(ids, [&](Rank other) { return other == id || !member_list_.is_present(other); });
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

bool LiveGraph::joins(Rank from, Rank to) const {
  const auto next = [this](Rank id) {
    std::vector<Rank> ids = wanted(id);
    std::erase_if(
        ids, [&](Rank it) { return !member_list_.lists(id, it) || !member_list_.lists(it, id); });
    return ids;
  };
  const std::vector<Rank> found = flood({from}, next, [](Rank /*id*/) { return true; });
  return std::ranges::find(found, to) != found.end();
}

std::vector<Rank> absent_behind(const MemberList& member_list, const std::vector<Rank>& nearest) {
  const auto next = [&](Rank id) {
    std::vector<Rank> ids = member_list.planned(id);
    ids.insert(ids.end(), member_list.links(id).begin(), member_list.links(id).end());
    return ids;
  };
  return flood(nearest, next, [&](Rank id) { return !member_list.is_present(id); });
}

}  // namespace rumor
