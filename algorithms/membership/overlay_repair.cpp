#include "algorithms/membership/overlay_repair.h"

#include <algorithm>

#include "algorithms/membership/live_graph.h"

namespace rumor {
namespace {

// These are fractions of the failure timeout. A link is lost after 0.8 of the timeout, so the
// search for the peers right behind it ends by the timeout.
constexpr double kSearchShare = 0.2;
constexpr double kRedialShare = 0.1;

constexpr double kLongestPause = 1;
constexpr double kRetryPause = 0.02;
constexpr int kMaxDeclines = 4;
constexpr std::size_t kMaxSearchDials = 64;
constexpr int kMaxViolations = 3;
// These are in failure timeouts.
constexpr int kLongestBan = 30;
constexpr double kViolationMemory = 60;

}  // namespace

void OverlayRepair::Target::forget_search() {
  sought_since.reset();
  missed = false;
  declines = 0;
}

// The peer counts as present only once its record arrives, so the search goes on until then.
void OverlayRepair::on_open(Rank id) {
  Target& it = target(id);
  it.linked = true;
  it.dialing = false;
  it.forget_search();
}

void OverlayRepair::on_close(Rank id, bool silent) {
  Target& it = target(id);
  it.linked = false;
  it.forget_search();
  it.missed = silent;
  if (silent) it.sought_since = now_;
  lost_.insert(id);
}

// A peer that answers and then hangs up may be dialing us at the same moment, so it gets a few more
// tries.
void OverlayRepair::on_failed_dial(Rank id, bool answered) {
  if (!targets_.contains(id)) return;
  Target& it = target(id);
  it.dialing = false;
  if (!it.sought_since || it.missed || it.linked) return;
  if (answered && ++it.declines < kMaxDeclines) return;
  it.missed = true;
  ++misses_;
}

bool OverlayRepair::record_violation(Rank id) {
  Target& it = target(id);
  if (now_ - it.last_violation > kViolationMemory * timeout_) it.violations = 0;
  it.last_violation = now_;
  ++it.violations;
  return is_banned(id);
}

bool OverlayRepair::is_banned(Rank id) const {
  const auto it = targets_.find(id);
  if (it == targets_.end() || it->second.violations < kMaxViolations) return false;
  return now_ < it->second.last_violation + timeout_ * std::min(it->second.violations, kLongestBan);
}

// The relay is only for two peers that both dial. Any other link is direct.
bool OverlayRepair::can_dial(Rank id) const {
  return !member_list_.is_dial_only(id) ||
         (member_list_.self().dial_only && member_list_.topology().relay);
}

bool OverlayRepair::is_dialer_for(Rank id) const {
  const Member& self = member_list_.self();
  return can_dial(id) && (self.id > id || (self.dial_only && !member_list_.is_dial_only(id)));
}

void OverlayRepair::reach(const std::vector<Rank>& ids, std::vector<Rank>& dials) {
  for (const Rank id : ids) dial(id, std::clamp(now_ / 10, kRetryPause / 2, kLongestPause), dials);
}

void OverlayRepair::probe(const std::vector<Rank>& ids, std::vector<Rank>& dials) {
  if (ids.empty() || !is_probe_due()) return;
  const double pause = std::min(kRedialShare * timeout_, kLongestPause);
  next_probe_ = now_ + pause;
  // The planned neighbours are the most likely to be needed. The other peers take turns.
  const std::vector<Rank> nearest = member_list_.planned(member_list_.self().id);
  const Rank turn = ids[probes_++ % ids.size()];
  for (const Rank id : ids) {
    const bool due = id == turn || std::ranges::find(nearest, id) != nearest.end();
    if (due && !member_list_.has_finished(id) && can_dial(id)) dial(id, pause, dials);
  }
}

void OverlayRepair::on_list_changed() {
  const Member& self = member_list_.self();
  std::erase_if(lost_, [this](Rank id) { return member_list_.is_present(id); });
  std::vector<Rank> nearest(lost_.begin(), lost_.end());
  for (const Rank id : member_list_.planned(self.id)) nearest.push_back(id);
  nearest.insert(nearest.end(), self.links.begin(), self.links.end());
  absent_ = absent_behind(member_list_, nearest);
  wanted_.reset();
  surplus_.clear();
}

void OverlayRepair::plan_links() {
  const Member& self = member_list_.self();
  const LiveGraph graph(member_list_);
  wanted_ = graph.wanted(self.id);
  for (const Rank id : self.links) {
    if (id < self.id && !std::ranges::binary_search(*wanted_, id) && graph.joins(self.id, id)) {
      surplus_.push_back(id);
    }
  }
}

bool OverlayRepair::search(bool awake, std::vector<Rank>& dials) {
  // Forget old searches for peers that are present again.
  for (auto& [id, it] : targets_) {
    if (it.sought_since && now_ - *it.sought_since > timeout_ && member_list_.is_present(id)) {
      it.forget_search();
    }
  }
  // Each peer that is not found widens the search, so that a large partition takes few steps.
  std::size_t sought = 0;
  for (const Rank id : absent_) {
    Target& it = target(id);
    if (it.missed || member_list_.has_left(id) || is_banned(id)) continue;
    if (it.sought_since && now_ - *it.sought_since >= kSearchShare * timeout_) {
      it.missed = true;
      ++misses_;
      continue;
    }
    if (++sought > std::min(1 + misses_, kMaxSearchDials) || !awake) break;
    if (!it.sought_since) {
      it.sought_since = now_;
      it.next_dial = it.last_dial + kRetryPause;
    }
    // If we cannot dial that peer, we wait for it to dial us.
    if (can_dial(id)) dial(id, kRetryPause, dials);
  }
  if (sought == 0) misses_ = 0;
  return sought > 0;
}

void OverlayRepair::repair_links(std::vector<Rank>& dials) {
  probe(absent_, dials);
  if (!member_list_.is_settled()) return;
  if (!wanted_) plan_links();
  for (const Rank id : *wanted_) {
    if (is_dialer_for(id)) dial(id, std::min(kRedialShare * timeout_, kLongestPause), dials);
  }
}

// A newer record shows that the peer has been alive since we searched for it, so the search starts
// again.
OverlayRepair::Target& OverlayRepair::target(Rank id) {
  Target& it = targets_[id];
  const Member* record = member_list_.record(id);
  if (record != nullptr && std::exchange(it.version, record->version) != record->version) {
    it.forget_search();
  }
  return it;
}

void OverlayRepair::dial(Rank id, double pause, std::vector<Rank>& dials) {
  Target& it = target(id);
  if (it.linked || it.dialing || now_ < it.next_dial || is_banned(id)) return;
  it.dialing = true;
  it.last_dial = now_;
  it.next_dial = now_ + pause;
  dials.push_back(id);
}

}  // namespace rumor
