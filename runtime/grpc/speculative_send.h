#pragma once

#include <map>
#include <optional>
#include <vector>

#include "algorithms/node/messages.h"
#include "runtime/grpc/framing.h"
#include "runtime/peer/link_id.h"

namespace rumor {

/// Keeps a slow uplink busy between rounds, without the protocol's knowledge.
///
/// A peer that waits for its neighbours can often work out the first parts of its next diff: all of
/// them with an interval, and else those that they have sent already. These go ahead as a head. If
/// the diff then begins with the same bytes, only its rest follows. So no result depends on it.
class HeadStarts {
 public:
  /// `overhead` counts the heads that came to nothing. Both must outlive this.
  HeadStarts(const Schedule& schedule, Overhead& overhead)
      : schedule_(schedule), overhead_(overhead) {}

  /// The packet that sends a foreseen head.
  Packet send_head(LinkId link, Slice slice, const Payload& head);
  /// The packets that send a message.
  std::vector<Packet> send(LinkId link, const Message& message);

  /// Keeps a head, and returns nothing; or returns another packet, whole. Throws BadFrame.
  std::optional<Packet> receive(LinkId link, Packet packet);
  /// The first parts of the diff that is on its way, or null. They have not been screened.
  const Publication* head_on(LinkId link) const;

  void on_end(LinkId link);

 private:
  const Schedule& schedule_;
  Overhead& overhead_;
  std::map<LinkId, Payload> sent_;
  std::map<LinkId, Publication> received_;
};

}  // namespace rumor
