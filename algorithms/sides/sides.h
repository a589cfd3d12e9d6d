#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "algorithms/membership/membership.h"
#include "algorithms/node/requests.h"
#include "algorithms/sides/training_meter.h"
#include "algorithms/sides/verdict.h"

namespace rumor {

/// Keeps peers from mixing unless their weights are close.
///
/// After a fault, both ends *hold* every new link, so that nothing mixes over it. They release it
/// once the member list shows that both are on the same side anyway. If the list shows several
/// sides, each peer adds its standing to its record, and all reach the same verdict. A peer on a
/// losing side then takes the weights of a neighbour on the winning side, and so joins that side.
/// Its former side only gets weaker, so the verdict stands until all have followed.
class Sides {
 public:
  /// What the rest of the peer is doing.
  struct NodeState {
    Clock clock{};
    std::uint64_t collectives = 0;  ///< How many it has completed.
    bool in_round = false;
    bool gathering = false;  ///< It waits for the others to enter a collective.
  };

  /// `membership` must outlive this.
  Sides(Membership& membership, const ValidatedOptions& options);

  const Lineage& lineage() const { return membership_.member_list().self().lineage; }
  bool is_released(Rank neighbour) const;
  /// Whether the present peers may be on several sides. No collective can end meanwhile.
  bool is_contested() const { return state_ != State::kUnited; }
  /// Whether rounds must wait, because this peer's weights may be given up.
  bool pauses() const { return state_ == State::kAwaitingVerdict || state_ == State::kLost; }
  bool has_lost() const { return state_ == State::kLost; }
  /// Whether this peer's side has begun to merge with an equal one, since the last call.
  bool take_has_merged() { return std::exchange(has_merged_, false); }
  /// The neighbours whose weights this peer should take. It is empty unless its side has lost.
  const std::vector<Rank>& donors() const { return donors_; }
  std::uint64_t adoptions() const { return adoptions_; }

  void tick(double seconds) { meter_.tick(seconds); }
  void on_open(Rank neighbour);
  void on_close(Rank neighbour) { release(neighbour); }
  /// A neighbour trains from another checkpoint. Only the member list can tell whose wins.
  void on_other_lineage();
  /// The user has loaded a checkpoint, whose clock is `saved`.
  void on_load(const Clock& saved, const NodeState& before, bool has_stepped);

  /// This peer has its starting weights.
  void on_start(const Tensors& tensors, std::optional<Rank> donor);
  /// This peer has replaced its weights by a neighbour's.
  void on_adopt(const Tensors& tensors, Rank donor, Actions& actions);
  /// This peer has sent its weights to a neighbour.
  void on_serve(Rank taker, Actions& actions);

  /// Call this after each input, and again whenever it has changed this peer's record.
  void update(const NodeState& node_state, Actions& actions);

 private:
  enum class State {
    kUnited,
    kAwaitingVerdict,
    kAwaitingLoads,  // Some peers have loaded a checkpoint, and the others may be about to.
    kWon,
    kLost,
  };

  // When a peer was last on this peer's side.
  struct Parting {
    TrainingMeter::Reading reading;
    std::uint64_t loads = 0;  // How many checkpoints this peer had loaded by then.
  };

  const MemberList& member_list() const { return membership_.member_list(); }
  Member& self() { return membership_.own_record(); }
  void hold(Rank neighbour);
  void release(Rank neighbour);
  void release_links_to(const Side& side);
  void join_side_of(const Tensors& tensors, Rank donor);
  void follow_member_list();
  bool may_still_load(const Side& other) const;
  Standing standing() const;
  void decide(Actions& actions);

  Membership& membership_;
  const std::uint64_t few_steps_;
  NodeState node_state_;
  TrainingMeter meter_;
  State state_ = State::kUnited;

  std::optional<std::uint64_t> view_;  // The view that `sides_` describes.
  std::vector<Side> sides_;            // This peer's side comes first.
  std::vector<Rank> companions_;       // The members of this peer's side.
  std::map<Rank, Parting> partings_;
  std::uint64_t loads_ = 0;

  std::vector<Rank> donors_;
  std::string_view reason_;  // Why this peer's side has lost.
  std::uint64_t adoptions_ = 0;
  bool has_merged_ = false;
};

}  // namespace rumor
