#include "algorithms/membership/startup_barrier.h"

#include <algorithm>

#include "core/util/text.h"

namespace rumor {
namespace {

constexpr double kReportInterval = 10;
// How long a neighbour has to connect after someone in its name was refused.
constexpr double kRefusalGrace = 5;

}  // namespace

Muster::Muster(const Roster& roster, Healer& healer, const Rules& rules)
    : roster_(roster),
      healer_(healer),
      start_timeout_(rules.start_timeout),
      first_probe_(std::min(rules.failure_timeout, 1.0)),
      next_report_(kReportInterval) {
  for (const Rank id : roster.self().links) missing_[id];
}

void Muster::on_unopened(Rank id, const LinkEnd& end) {
  if (end.kind == LinkEnd::Kind::kRefused) {
    if (!refusal_) refusal_ = end.text;
    missing_.erase(id);
  }
  const auto found = missing_.find(id);
  if (found == missing_.end()) return;
  Missing& it = found->second;
  if (end.kind != LinkEnd::Kind::kStranger) {
    if (end.kind != LinkEnd::Kind::kDeclined || healer_.is_dialer_for(id)) it.cause = end.text;
  } else if (!it.refused_at) {
    // Most likely the neighbour itself, set up wrongly. But a stranger must not end the run while
    // the true neighbour is on its way.
    it.refused_at = healer_.now();
    it.refusal = end.text;
  }
}

void Muster::reach(Orders& orders) {
  std::vector<Rank> ids;
  for (const auto& [id, it] : missing_) {
    if (healer_.is_dialer_for(id)) ids.push_back(id);
  }
  healer_.reach(ids, orders.dials);
}

std::optional<std::string> Muster::watch(Orders& orders) {
  if (refusal_ || is_complete()) return refusal_;
  const double now = healer_.now();
  const bool report = now >= next_report_;
  if (report) next_report_ += kReportInterval;
  for (const auto& [id, it] : missing_) {
    if (it.refused_at && now >= *it.refused_at + kRefusalGrace) return it.refusal;
    if (now >= start_timeout_) {
      return cat("peer ", quote(roster_.self().name), " waited ", start_timeout_, " s for ",
                 roster_.describe(id), ": ", it.cause,
                 ". If it has failed, its own output says why. If it is slow to start, raise "
                 "start_timeout.");
    }
    if (report) {
      orders.notices.push_back(
          {Notice::Level::kInfo, cat("waiting for ", roster_.describe(id), ": ", it.cause)});
    }
  }
  // If this is a restart, those that should dial may be dead, or may not know that they should.
  if (now >= first_probe_ && healer_.is_probe_due()) {
    std::vector<Rank> others = roster_.ids();
    std::erase(others, roster_.self().id);
    healer_.probe(others, orders.dials);
  }
  return std::nullopt;
}

}  // namespace rumor
