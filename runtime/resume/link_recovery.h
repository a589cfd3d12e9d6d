#pragma once

#include <functional>
#include <list>
#include <map>

#include "runtime/resume/reconnection.h"

namespace rumor {

/// Finds new streams for the links that need them, and ends a link as soon as its other end is
/// known not to have it any more. It lives on the event loop.
///
/// Only a link's dialer moves it to a new stream, so the two ends never disagree about which stream
/// counts. The listener of a broken link dials too, but only to learn whether the other end lives.
class LinkRecovery : public BrokenLinks, private Reconnection::Observer {
 public:
  /// Opens a stream for resuming. The handle is empty if there is no way to reach that peer.
  using Dial = std::function<StreamHandle(const std::string& name)>;

  /// The references must outlive this. `most_callers` bounds the accepted streams that no link has
  /// taken yet.
  LinkRecovery(std::map<LinkId, Link>& links, const LinkSettings& settings, Overhead& overhead,
               LinkOwner& owner, Dial dial, std::size_t most_callers);

  void accept(StreamHandle stream);
  /// Dials what is due. Call it after each tick of the links, and with no time after a stream has
  /// closed, but never inside an event of a link or a stream.
  void tick(Seconds elapsed);
  void cancel_all() { reconnections_.clear(); }

  bool has_one_to(const std::string& name) const override;
  void give_up_on(const std::string& name) override;

 private:
  // The search for one link's next stream.
  struct Outage {
    Seconds age{0};
    Seconds next_dial{0};  // As an age.
    Seconds pause{0};      // After the last dial that failed.
    int hangups = 0;       // In a row.
  };

  void on_proven(Reconnection& it) override;
  void on_request(Reconnection& it, const wire::Resume& request, const Feedback& feedback) override;
  void on_failed(Reconnection& it, StreamEnd::Kind kind) override;
  void dial_for(LinkId id, Link& link, Outage& outage);
  Link* link_that_needs(const Reconnection& it);
  Seconds longest_pause() const;

  std::map<LinkId, Link>& links_;
  const LinkSettings& settings_;
  Overhead& overhead_;
  LinkOwner& owner_;
  const Dial dial_;
  const std::size_t most_callers_;
  std::map<LinkId, Outage> outages_;
  std::list<Reconnection> reconnections_;  // Oldest first.
};

}  // namespace rumor
