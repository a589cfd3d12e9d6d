#include "algorithms/gossip/gossip_link.h"

#include <utility>

namespace rumor {

// Founders wait for each other from the first round on, so that no result depends on timing.
// Founders that keep their own weights publish them as round 0.
void GossipLink::start(bool is_founder, bool same_weights, Outbox& outbox) {
  if (!has_left()) outbox.push_back({neighbour, Subscribe{.snapshot = !is_founder}});
  if (!is_founder) {
    pending_snapshot = PendingSnapshot::kPlain;
  } else if (!same_weights) {
    pending_snapshot = PendingSnapshot::kMixable;
    if (!has_left()) state = State::kSubscribed;
  } else {
    // A snapshot stays pending if the neighbour got other weights, and has already asked for one.
    state = has_left() ? State::kLeft : State::kPublishing;
    awaits_snapshot = false;
    queue.assume_start();
  }
}

void GossipLink::on_subscribe(const Subscribe& subscribe) {
  if (state == State::kConnected) state = State::kSubscribed;
  if (subscribe.snapshot && pending_snapshot == PendingSnapshot::kNone) {
    pending_snapshot = PendingSnapshot::kPlain;
  }
}

bool GossipLink::on_leave() {
  state = state == State::kPublishing ? State::kLeft : State::kLeftEarly;
  return state == State::kLeft || opened_before_faults;
}

void GossipLink::resync_replica(Outbox& outbox) {
  queue.invalidate();
  if (!std::exchange(awaits_snapshot, true)) outbox.push_back({neighbour, Subscribe{}});
}

void GossipLink::forget_sent() {
  sent = {};
  offers.withdraw();
}

void GossipLink::bar_received() {
  if (queue.last_received()) barred_before = queue.last_received()->round + 1;
}

}  // namespace rumor
