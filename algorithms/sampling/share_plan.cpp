#include "algorithms/sampling/share_plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "algorithms/node/messages.h"

namespace rumor {
namespace {

// A plan stays while no share is off by more than this factor, after rounding.
constexpr double kTolerance = 1.1;

bool are_valid_shares(const Shares& shares) {
  const std::uint64_t most = (kMeanWeight + 1) * shares.weights.size();
  std::uint64_t sum = 0;
  for (const auto& [id, weight] : shares.weights) {
    if (weight == 0 || weight > most) return false;
    sum += weight;
  }
  return sum > 0 && sum <= most && shares.weights.size() <= kMaxPeers && shares.from < kMaxCount;
}

// In samples per second. Until all peers have taken some batches, those count as equally large.
std::vector<double> speeds_of(std::span<const SamplerReport> reports) {
  const bool has_batches = std::ranges::count(reports, 0.0, &SamplerReport::samples_per_step) == 0;
  std::vector<double> speeds;
  for (const SamplerReport& it : reports)
    speeds.push_back(std::max(it.steps_per_second * (has_batches ? it.samples_per_step : 1), 1e-6));
  return speeds;
}

// What part of the positions from that one on each of the peers takes.
std::vector<double> parts_of(const Deal& deal, std::span<const SamplerReport> reports,
                             std::uint64_t from) {
  const std::uint64_t count = 16 * kMeanWeight * reports.size();
  std::map<Rank, double> owned;
  for (std::uint64_t i = 0; i < count; ++i) ++owned[deal.owner(from + i)];
  std::vector<double> parts;
  for (const SamplerReport& it : reports)
    parts.push_back(std::max(owned[it.peer], 1.0) / static_cast<double>(count));
  return parts;
}

}  // namespace

bool is_valid_plan(const SharePlan& plan) {
  const auto& changes = plan.changes;
  return plan.version < kMaxCount && changes.size() <= kMaxShareChanges &&
         std::ranges::all_of(changes, are_valid_shares) &&
         std::ranges::adjacent_find(changes, std::greater_equal(), &Shares::from) == changes.end();
}

std::optional<SharePlan> rebalance(const SharePlan& plan, const Deal& deal,
                                   std::span<const SamplerReport> reports, double notice) {
  const auto [last, first] = std::ranges::minmax(reports, {}, &SamplerReport::position);
  if (!plan.changes.empty() && last.position < plan.changes.back().from) return std::nullopt;
  const std::vector<double> speeds = speeds_of(reports);
  const std::vector<double> parts = parts_of(deal, reports, first.position);

  double from = 0;
  for (std::size_t i = 0; i < reports.size(); ++i)
    from = std::max(from, static_cast<double>(reports[i].position) + notice * speeds[i] / parts[i]);
  if (from >= static_cast<double>(kMaxCount) / 2) return std::nullopt;
  std::vector<double> arrivals(reports.size());  // The seconds until each peer reaches the change.
  for (std::size_t i = 0; i < reports.size(); ++i)
    arrivals[i] = (from - static_cast<double>(reports[i].position)) * parts[i] / speeds[i];
  const double meeting = 2 * std::ranges::max(arrivals) + 4 * notice;
  std::vector<double> work(reports.size());  // The samples that each can take in between.
  for (std::size_t i = 0; i < reports.size(); ++i) work[i] = speeds[i] * (meeting - arrivals[i]);

  const auto total_weight = static_cast<double>(kMeanWeight * reports.size());
  const double scale = total_weight / std::accumulate(work.begin(), work.end(), 0.0);
  Shares shares = {static_cast<std::uint64_t>(from) + 1};
  bool is_close = true;
  for (std::size_t i = 0; i < reports.size(); ++i) {
    const double weight = std::max(std::round(work[i] * scale), 1.0);
    shares.weights[reports[i].peer] = static_cast<std::uint64_t>(weight);
    const double ratio = weight / total_weight / parts[i];
    is_close = is_close && ratio < kTolerance && ratio > 1 / kTolerance;
  }
  if (is_close) return std::nullopt;
  SharePlan next = {plan.data_set, plan.version + 1, plan.changes};
  if (next.changes.size() == kMaxShareChanges) next.changes.erase(next.changes.begin());
  next.changes.push_back(std::move(shares));
  return next;
}

}  // namespace rumor
