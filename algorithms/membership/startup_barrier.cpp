#include "algorithms/membership/startup_barrier.h"

#include <algorithm>

#include "core/util/text.h"

namespace rumor {
namespace {

constexpr double kReportInterval = 10;
// The seconds that a neighbour has to connect, after a caller using its name was refused.
constexpr double kRefusalGrace = 5;
constexpr std::size_t kMaxNamed = 4;

}  // namespace

StartupBarrier::StartupBarrier(const MemberList& member_list, OverlayRepair& repair,
                               const ValidatedOptions& options)
    : member_list_(member_list),
      repair_(repair),
      start_timeout_(options.start_timeout),
      first_probe_(std::min(options.failure_timeout, 1.0)),
      next_report_(kReportInterval) {
  for (const Rank id : member_list.self().links) missing_[id];
}

void StartupBarrier::on_unopened(Rank id, const LinkEnd& end) {
  if (end.kind == LinkEnd::Kind::kRefused) {
    if (!refusal_) refusal_ = end.text;
    missing_.erase(id);
  }
  const auto found = missing_.find(id);
  if (found == missing_.end()) return;
  Missing& it = found->second;
  if (end.kind != LinkEnd::Kind::kStranger) {
    if (end.kind != LinkEnd::Kind::kDeclined || repair_.is_dialer_for(id)) it.cause = end.text;
  } else if (!it.refused_at) {
    // The caller was most likely the neighbour itself, set up wrongly. But a stranger must not be
    // able to end the run while the true neighbour is on its way, so we wait a little.
    it.refused_at = repair_.now();
    it.refusal = end.text;
  }
}

void StartupBarrier::reach(Actions& actions) {
  std::vector<Rank> ids;
  for (const auto& [id, it] : missing_) {
    if (repair_.is_dialer_for(id)) ids.push_back(id);
  }
  repair_.reach(ids, actions.dials);
}

std::optional<std::string> StartupBarrier::watch(Actions& actions) {
  if (refusal_ || is_complete()) return refusal_;
  const double now = repair_.now();
  const bool report = now >= next_report_;
  if (report) next_report_ += kReportInterval;
  std::vector<std::string> causes;
  for (const auto& [id, it] : missing_) {
    if (it.refused_at && now >= *it.refused_at + kRefusalGrace) return it.refusal;
    causes.push_back(cat(member_list_.describe(id), ": ", it.cause));
    if (report) actions.inform(cat("waiting for ", causes.back()));
  }
  if (now >= start_timeout_) {
    causes.resize(std::min(causes.size(), kMaxNamed));
    return cat("peer ", quote(member_list_.self().name), " waited ", start_timeout_, " s for ",
               join(causes, "; and for "),
               ". If a peer has failed, its own output says why. If it is slow to start, raise "
               "start_timeout.");
  }
  // If this peer is restarting, the neighbours that should dial it may be dead, or may not know
  // that it is back.
  if (now >= first_probe_ && repair_.is_probe_due()) {
    std::vector<Rank> others = member_list_.ids();
    std::erase(others, member_list_.self().id);
    repair_.probe(others, actions.dials);
  }
  return std::nullopt;
}

}  // namespace rumor
