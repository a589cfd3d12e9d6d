#pragma once

#include <optional>
#include <span>

#include "algorithms/gossip/mixing.h"
#include "algorithms/gossip/round_executor.h"

// The speculative send keeps a slow uplink busy while a peer waits for its neighbours.
//
// A waiting peer can often compute the first parts of its next diff. With an interval, that is all
// of them, because it sends other blocks than it mixes. At interval 1, it is the parts that every
// neighbour has already sent. These parts go ahead as a head. If the real diff then begins with the
// same bytes, only its rest follows. Otherwise the whole diff does, so no result depends on a head.
namespace rumor {

struct GossipLink;

/// The heads that have been sent and received on one link.
class DiffHeads {
 public:
  /// Remembers a head, and returns the message that sends it.
  Publication send_head(Slice slice, const Payload& parts);
  /// Returns the messages that send a diff, without what a matching head has already sent.
  std::vector<Publication> send_diff(Publication diff, const Schedule& schedule);

  /// Keeps a head and returns nothing, or returns a whole diff. Throws Violation.
  std::optional<Publication> receive(Rank from, Publication message, const Schedule& schedule);
  /// The first parts of the diff that is on its way, if they have arrived.
  const std::optional<Publication>& received() const { return received_; }

 private:
  std::optional<Publication> sent_;
  std::optional<Publication> received_;
};

/// The work that the next round will probably do after it mixes `mix`, with as much of each
/// neighbour's diff as has arrived. Returns nothing if a link is out of step, or if there is
/// nothing to gain yet.
std::optional<RoundWork> plan_speculative_send(std::span<const GossipLink> links, Slice mix,
                                               const Mixing& mixing, const Schedule& schedule);

}  // namespace rumor
