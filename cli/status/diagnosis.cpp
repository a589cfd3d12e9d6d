#include "cli/status/diagnosis.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "cli/units.h"

namespace rumor::cli {
namespace {

// Waits spread through the graph, so they do not show their cause. A slow peer shows in its own
// work, which is far above the median and takes most of a step. If no peer's work does, the links
// are the cause.
constexpr double kSlowFactor = 1.5;
constexpr double kPaceShare = 0.7;
// A difference below this can come from scheduling on a busy machine.
constexpr double kLeastSeconds = 0.005;

using Statuses = std::vector<const Status*>;

template <typename Measure>
double lower_median(const Statuses& peers, const Measure& measure) {
  std::vector<double> values(peers.size());
  std::ranges::transform(peers, values.begin(), [&](const Status* it) { return measure(*it); });
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

void find_slow_links(const Statuses& peers, double step, std::vector<Trouble>& found) {
  std::map<std::pair<std::string, std::string>, double> trips;
  double longest = 0;
  for (const Status* peer : peers) {
    for (const Status::Link& link : peer->links()) {
      double& trip = trips[std::minmax(peer->name(), link.name())];
      trip = std::max(trip, link.round_trip());
      longest = std::max(longest, trip);
    }
  }
  if (longest < std::max(2 * kLeastSeconds, step / 10)) return;
  const std::size_t all = trips.size();
  std::erase_if(trips, [&](const auto& it) { return it.second < longest / 3; });
  if (trips.size() == all && all > 1) {
    found.push_back({"slow_network",
                     {},
                     cat("all links are slow, with round trips of up to ", time_text(longest),
                         ". A smaller codec or an interval sends less.")});
    return;
  }
  for (const auto& [ends, trip] : trips) {
    found.push_back({"slow_link",
                     {ends.first, ends.second},
                     cat("the link between ", ends.first, " and ", ends.second,
                         " is slow: a round trip takes ", time_text(trip), ".")});
  }
}

void find_slow_parts(const Statuses& peers, std::vector<Trouble>& found) {
  const double usual = lower_median(peers, [](const Status& it) { return it.work_per_step(); });
  const double step =
      lower_median(peers, [](const Status& it) { return it.work_per_step() + it.wait_per_step(); });
  bool paced = false;
  for (const Status* peer : peers) {
    const double work = peer->work_per_step();
    paced = paced || work >= kPaceShare * step;
    if (work < std::max({kPaceShare * step, kSlowFactor * usual, usual + kLeastSeconds})) continue;
    found.push_back({"slow_peer",
                     {peer->name()},
                     cat(peer->name(), " is slow: it works ", time_text(work),
                         " per step, where others take ", time_text(usual), ".")});
  }
  if (!paced) find_slow_links(peers, step, found);
}

}  // namespace

std::vector<Trouble> diagnose(const std::vector<PeerReport>& reports) {
  std::vector<Trouble> found;
  Statuses stepping;
  for (const PeerReport& it : reports) {
    const std::string& name = it.peer.name;
    const std::optional<Status>& status = it.answer.status;
    if (it.state() == "absent") found.push_back({"absent", {name}, name + " is not in the run."});
    if (it.state() == "present" && it.asked) {
      found.push_back(
          {"silent", {name}, name + " does not answer, though the others count it in."});
    }
    if (!status) continue;
    if (!std::isfinite(status->loss())) {
      found.push_back({"diverged", {name}, name + " has a loss that is not finite."});
    }
    if (status->work_per_step() > 0) stepping.push_back(&*status);
  }
  if (stepping.size() > 1) find_slow_parts(stepping, found);
  return found;
}

}  // namespace rumor::cli
