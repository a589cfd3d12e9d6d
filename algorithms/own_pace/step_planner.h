#pragma once

#include <map>

#include "algorithms/node/services.h"
#include "algorithms/own_pace/catch_up.h"
#include "algorithms/own_pace/paced_link.h"
#include "algorithms/own_pace/step_executor.h"
#include "algorithms/pairwise/pairing.h"

namespace rumor {

/// Decides which slices take an outer step, which are offered to whom, and how offers are answered.
/// It is made for one task, and changes the links as if that task had run.
class StepPlanner {
 public:
  /// The references must outlive this. The pairing must be up to date. `interval` is the one that
  /// this peer uses now.
  StepPlanner(const Services& services, std::map<Rank, PacedLink>& links, Pairing& pairing,
              CatchUp& catch_up, std::size_t interval)
      : services_(services),
        links_(links),
        pairing_(pairing),
        catch_up_(catch_up),
        interval_(interval) {}

  /// Plans the exchanges that a neighbour has answered. This peer is in that round.
  void apply_answers(Rank neighbour, std::uint64_t round);
  /// Plans the rounds after `from`, up to and including those of `to`.
  void serve_rounds(const Clock& from, const Clock& to);
  /// Plans an answer to each offer that has arrived. This peer is in that round.
  void answer_offers(std::uint64_t round);

  StepWork take_work() { return std::move(work_); }

 private:
  Slice slice_of(std::uint64_t round) const;
  std::size_t interval_of(const Publication& it) const {
    return services_.context.schedule.interval_of(it.slice());
  }
  Publication header(Slice slice) const;
  std::optional<Outgoing> plan_offer(Rank neighbour, Slice turn, bool is_its_turn);
  Reply plan_reply(Rank neighbour, PacedLink& link, std::uint64_t round);
  float note_exchange(Rank neighbour, const Publication& answer, bool is_behind,
                      bool partner_is_behind);

  const Services& services_;
  std::map<Rank, PacedLink>& links_;
  Pairing& pairing_;
  CatchUp& catch_up_;
  const std::size_t interval_;
  StepWork work_;
};

}  // namespace rumor
