#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "algorithms/node/messages.h"

// How two peers at their own pace exchange a slice.
//
// The peer with the lower id *leads* the link, and sends an offer. The other *follows*: in its next
// step it makes its own offer for that slice, applies the pair, and sends its offer as the answer.
// The leader applies the same pair in its first step after that. The answer says how strong the
// pulls are, so they cancel however long each end takes.
//
// An exchange is *late* if its blocks may be in another exchange at the same time. Pulls of full
// weight could then overshoot, so a late one is divided by the greater of the two ends' degrees.
namespace rumor {

/// The `Publication::reference` of founders that began with the same weights. Each later number
/// stands for a new reference, which starts from zero.
inline constexpr std::uint64_t kFoundersReference = 1;

/// The leading end of a link.
class Leader {
 public:
  /// An offer whose answer has not been applied yet.
  struct InFlight {
    Publication offer;
    std::uint64_t sent_in = 0;  ///< The round that this peer was serving.
    std::optional<Publication> answer{};
    bool is_withdrawn = false;  ///< This peer's weights have been replaced since.
  };

  /// A new reference needs `warm_up_turns` exchanges of each slice before it may pull.
  Leader(bool is_founder, std::size_t warm_up_turns);

  /// Picks the slice to offer in the round of `turn`. That is `turn` itself, unless other slices
  /// have waited for longer. Returns nothing if the link has no room.
  std::optional<Slice> choose(Slice turn, std::size_t interval, double now);
  /// Fills in the offer's reference and lateness, and sets its degree to 0 if it must not pull.
  /// Returns whether the reference must be cleared first.
  bool begin(Publication& offer, std::uint64_t round, double now);
  /// The offers that have been begun and not sent get their payloads in the same order.
  void on_sent(const Publication& offer);
  /// Returns false if the count is one that the follower cannot have.
  [[nodiscard]] bool on_receipt(std::uint64_t offers_received, double now);
  /// Returns false if this answers no offer. An answer counts as a receipt too.
  [[nodiscard]] bool on_answer(Publication answer, double now);

  bool has_answers() const { return !in_flight_.empty() && in_flight_.front().answer; }
  /// Removes the first offer, which must have its answer. `round` is this peer's.
  InFlight take_answered(std::uint64_t round);
  /// This peer's weights have been replaced, so the reference is far from them.
  void restart();

  std::size_t in_flight() const { return in_flight_.size(); }
  bool is_warm() const;
  /// The shortest time in which an offer has been acknowledged, or 0 if none has.
  double round_trip() const { return round_trip_.value_or(0); }

 private:
  void start_from_zero();
  bool has_room(double now);
  bool is_in_flight(std::size_t index) const;

  std::size_t warm_up_turns_;
  std::uint64_t reference_;
  bool must_clear_;
  // For each slice of the present interval, how often it has been offered on this reference.
  std::vector<std::uint64_t> offered_;
  std::deque<InFlight> in_flight_;
  std::size_t unsent_ = 0;
  std::uint64_t received_ = 0;         // How many offers the follower has acknowledged.
  std::deque<double> unacknowledged_;  // When each of the others was sent.
  std::deque<double> receipts_;        // When the last few were acknowledged.
  std::uint64_t answered_ = 0;
  std::optional<double> round_trip_;
  bool answers_come_late_ = false;
};

/// The following end of a link.
class Follower {
 public:
  enum class Reference { kInUse, kNew, kUnusable };

  explicit Follower(bool is_founder) : reference_(kFoundersReference), is_usable_(is_founder) {}

  /// Returns false if the leader has more offers in flight than there are slices.
  [[nodiscard]] bool on_offer(Publication offer, std::size_t interval);
  std::uint64_t offers_received() const { return received_; }
  std::size_t waiting() const { return waiting_.size(); }
  Publication take_offer();
  /// Says whether this end has the reference that the offer builds on. If that is new, the caller
  /// must clear it.
  Reference follow_reference(const Publication& offer);
  /// This end refuses offers until the leader starts a new reference.
  void restart() { is_usable_ = false; }

 private:
  std::uint64_t reference_;
  bool is_usable_;
  std::deque<Publication> waiting_;
  std::uint64_t received_ = 0;
};

/// The weight with which one end of an exchange is pulled. `full` is the edge's weight.
float weight_of_pull(float full, const Publication& answer, bool is_behind, bool partner_is_behind);

}  // namespace rumor
