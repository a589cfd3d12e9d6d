#include "algorithms/membership/quorum.h"

#include <algorithm>
#include <utility>

#include "core/util/text.h"

namespace rumor {
namespace {

constexpr double kSecondsBetweenReports = 10;
// Peers that were started together should found the run together. So a quorum waits a moment for
// the rest: this share of the failure timeout, and at most so many seconds.
constexpr double kGraceShare = 0.2;
constexpr double kLongestGrace = 2;
// After a refusal, other peers have this many seconds to make up the quorum.
constexpr double kSecondsAfterRefusal = 5;

std::size_t peers_needed(const MemberList& member_list, std::size_t start_peers) {
  const bool is_newcomer = member_list.self().contact.has_value();
  const std::size_t all = member_list.topology().names.size();
  return is_newcomer || start_peers == 0 ? all : std::min(start_peers, all);
}

}  // namespace

Quorum::Quorum(const MemberList& member_list, const ValidatedOptions& options)
    : member_list_(member_list),
      needed_(peers_needed(member_list, options.start_peers)),
      start_timeout_(options.start_timeout),
      grace_(std::min(kGraceShare * options.failure_timeout, kLongestGrace)),
      next_report_(kSecondsBetweenReports) {}

std::optional<std::string> Quorum::watch(double now, Actions& actions) {
  const auto since = [now](std::optional<double>& start, bool holds) {
    start = holds ? std::optional(start.value_or(now)) : std::nullopt;
    return now - start.value_or(now);
  };
  const std::size_t present = count_present();
  const bool has_had_grace = since(reached_at_, present >= needed_) >= grace_;
  const bool is_met = present == member_list_.topology().names.size() ||
                      (has_had_grace && member_list_.is_settled());
  const double seconds = since(met_at_, is_met);
  seconds_met_ = is_met ? std::optional(seconds) : std::nullopt;
  if (present >= needed_) return std::nullopt;

  for (const auto& [id, refusal] : refusals_) {
    if (now >= refusal.first + kSecondsAfterRefusal) return refusal.second;
  }
  if (now < std::min(next_report_, start_timeout_)) return std::nullopt;
  const std::string state =
      cat(is_used() ? cat("a quorum: start_peers is ", needed_) : cat("all ", needed_, " peers"),
          ", and ", present, present == 1 ? " is" : " are", " here. Missing: ", describe_missing());
  if (now >= start_timeout_) {
    return cat("peer ", quote(member_list_.self().name), " waited ", start_timeout_, " s for ",
               state, ". If a peer is slow to start, raise start_timeout.");
  }
  next_report_ = now + kSecondsBetweenReports;
  actions.inform(cat("waiting for ", state));
  return std::nullopt;
}

std::string Quorum::describe_missing() const {
  std::vector<std::string> missing;
  for (const Rank id : member_list_.absent()) missing.push_back(member_list_.describe(id));
  return some_of(missing);
}

// A peer counts once its own record has arrived. Until then, the list only assumes its links.
std::size_t Quorum::count_present() const {
  return std::ranges::count_if(member_list_.present(), [this](Rank id) {
    return id < member_list_.topology().names.size() && member_list_.record(id) != nullptr;
  });
}

}  // namespace rumor
