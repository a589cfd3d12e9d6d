#pragma once

#include <map>
#include <optional>
#include <vector>

#include "algorithms/membership/membership.h"
#include "algorithms/sampling/cursor.h"

namespace rumor {

/// A data set, as far as the order of its samples goes.
struct DataSet {
  static constexpr std::uint64_t kMaxSize = std::uint64_t{1} << 48;

  std::uint64_t size = 0;
  std::uint64_t seed = 0;

  std::uint64_t id() const;
};

/// Divides data sets among the members of the run.
///
/// All peers shuffle each epoch in the same way, and deal.h says who takes which position. That
/// needs no messages until the members change. Then each peer reports its position, so that a
/// newcomer knows where to begin. At their own pace, peers report all the time, and the first
/// member sizes the shares by their speeds.
class Samplers {
 public:
  /// The references must outlive this.
  Samplers(const Membership& membership, const ValidatedOptions& options, Outbox& outbox);

  /// Call this before any other use of a data set. Throws InvalidArgument if it has too few or too
  /// many samples, or if there are too many data sets.
  void open(const DataSet& data);
  /// Whether this peer has joined a run, and has yet to hear how far some member has got.
  bool awaits_reports(const DataSet& data) const;
  /// The indices of this peer's next samples. They go on from one epoch into the next.
  std::vector<std::size_t> next(const DataSet& data, std::size_t count);
  /// The epoch of this peer's next sample.
  std::uint64_t epoch(const DataSet& data);
  /// How many samples of that whole epoch this peer takes, as the shares stand now.
  std::uint64_t share(const DataSet& data);
  std::uint64_t position(const DataSet& data) { return in_use(data).cursor.position(); }
  /// A peer that has just joined a run goes by the run's position instead.
  void seek(const DataSet& data, std::uint64_t position);

  SamplerPositions positions() const;
  void restore(const SamplerPositions& positions);
  /// This peer has founded the run with the present peers. All have shares from the first sample
  /// on, though some may still be waiting for the weights.
  void on_founding();
  /// This peer has taken the weights of a run that is under way, and so also takes its positions.
  void follow_run();

  void on_open(Rank neighbour);
  void receive(Rank from, const SamplerNews& news);
  void on_step(double seconds);
  /// Sends the reports and plans that are due. Call it after every input.
  void advance();
  void report_all();

 private:
  struct Report {
    SamplerReport it;
    double heard_at = 0;
  };

  struct State {
    std::optional<DataSet> data{};  // It is set once this peer's program uses the data set.
    bool has_position = false;
    bool follows_run = false;  // The cursor must move to the others' before its next use.
    Cursor cursor{};
    SharePlan plan{};
    std::map<Rank, Report> reports{};
    std::optional<Deal> deal{};  // It is made when it is needed.
  };

  const MemberList& member_list() const { return membership_.member_list(); }
  Rank self() const { return member_list().self().id; }
  double report_period() const;
  State* find_or_add(std::uint64_t id);
  State& in_use(const DataSet& data);
  const Deal& deal_of(State& state) const;
  void follow_members();
  void plan_shares(State& state);

  const Membership& membership_;
  const bool sizes_by_speed_;
  Outbox& outbox_;
  std::map<std::uint64_t, State> states_;
  std::optional<std::uint64_t> view_;
  std::vector<Rank> members_;  // The present peers that train, and this one. Sorted.
  std::vector<Rank> starting_founders_;
  std::uint64_t members_checksum_ = 0;
  bool has_joined_ = false;
  std::uint64_t steps_ = 0;
  double seconds_per_step_ = 0;
  std::uint64_t reported_steps_ = 0;
  bool has_new_view_ = false;  // Since the last report.
  double next_report_ = 0;
};

}  // namespace rumor
