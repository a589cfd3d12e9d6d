#pragma once

#include <map>
#include <optional>

#include "algorithms/interval/median_interval.h"
#include "algorithms/own_pace/step_planner.h"
#include "algorithms/sync_protocol.h"

namespace rumor {

/// The sync protocol of pairwise gossip with `pace: own`. No step waits for a neighbour or a link.
///
/// The arithmetic is that of pairwise_turns.h. run_clock.h says which rounds a step serves, and
/// exchange.h how two peers mix without waiting for each other. A link that cannot keep up skips
/// turns, so it holds at most one offer for each slice.
class OwnPace final : public SyncProtocol {
 public:
  using SyncProtocol::receive;

  /// `services` must outlive this.
  explicit OwnPace(Services& services);

  /// The most offers that one link holds.
  std::size_t longest_queue() const;

  bool running() const override { return is_stepping_; }
  std::vector<Rank> neighbours() const override;
  Clock clock_of_weights() const override;
  std::uint64_t max_lead() const override;
  bool sees_other_lineage() const override;
  ReplicaNeed replica_need() const override;

  void on_open(Rank neighbour) override;
  void on_close(Rank neighbour, bool left) override;
  void on_new_view() override;
  void start(const Tensors& from) override;
  void adopt(const Tensors& from) override;
  void receive(Rank from, const Subscribe& subscribe) override;
  void receive(Rank from, Publication&& publication) override;
  void receive(Rank from, const Probe& probe) override;
  void receive(Rank from, const Progress& news) override;

  void begin_step(const StepRequest& request) override;
  void resync() override;
  void restore(const RestoreRequest& saved) override;
  void take_average(const Result& average) override;
  Task read_replica(Rank neighbour) override;

  CallerState caller_state() const override { return {.is_behind = catch_up_.is_behind()}; }
  std::optional<std::uint64_t> wait_in_collective() override;
  Task next_task(bool paused) override;

 private:
  std::size_t interval() const;
  std::uint64_t lead() const;
  std::uint64_t lag() const;
  void start_link(Rank neighbour, PacedLink& link, bool is_founder);
  void on_new_weights();
  void tell(Rank neighbour, PacedLink& link, bool urgent = false);
  void tell_all();
  Task run(std::optional<Clock> step_to);
  void send(const StepOutput& output, std::uint64_t last_link);
  void end_step(const Clock& clock, const JumpReport& jumps);

  Services& services_;
  const std::size_t warm_up_turns_;
  Pairing pairing_;
  StepExecutor executor_;
  std::optional<MedianInterval> auto_interval_;
  RunClock run_clock_;
  CatchUp catch_up_;
  std::map<Rank, PacedLink> links_;
  std::uint64_t links_opened_ = 0;
  std::vector<OfferPair> last_answers_;  // Those of links that have closed.
  JumpReport jumps_;  // The greatest of the neighbours' reports since this peer's last step.
  bool is_stepping_ = false;
  bool has_stepped_ = false;    // Since it last got new weights.
  bool is_exchanging_ = false;  // A task is out.
  std::size_t probes_ = 0;
  std::size_t founders_references_ =
      0;  // How many replicas must still be set to the starting weights.
  bool forgets_momentum_ = false;
};

}  // namespace rumor
