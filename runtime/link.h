#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "runtime/framing.h"
#include "runtime/handshake.h"
#include "runtime/transport.h"

namespace rumor {

/// What all of a peer's links have in common.
struct LinkSettings {
  Identity identity;
  PayloadLimits limits;
  Seconds failure_timeout;
};

/// Why a link carries no more messages.
struct LinkEnd {
  enum class Kind {
    kLeft,     ///< The other end has finished.
    kAborted,  ///< The other end refused the link or ended the run, and `text` is its reason.
    kRefused,  ///< This end refused the link, and `text` is our reason.
    kLost,     ///< The stream broke, fell silent or carried nonsense, as `text` says.
  };
  Kind kind = Kind::kLost;
  std::string text{};
  bool member = false;  ///< The other end is known to belong to this run.
};

/// One stream to another peer: its handshake, frames and heartbeats. It lives on the event loop.
///
/// Cancelling a stream may lose frames. So the end that has the last word waits, and the end that
/// hears it cancels.
class Link {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    /// Whether to drop a caller of this name without a word, so that it dials again.
    virtual bool is_too_early(const Link& link) = 0;
    virtual void on_open(Link& link) = 0;
    /// May throw BadFrame.
    virtual void on_packet(Link& link, Packet packet) = 0;
    /// At most once, and not after `abort` or `cancel`.
    virtual void on_end(Link& link, const LinkEnd& end) = 0;
    /// The link may now be destroyed, and not before.
    virtual void on_closed(Link& link) = 0;
  };

  /// A dialer gives the name that it expects to reach.
  Link(std::shared_ptr<Stream> stream, std::optional<std::string> dialed,
       const LinkSettings& settings, Overhead& overhead, Owner& owner);

  bool dialed() const { return dialed_; }
  /// The name that was dialed, or that the other end gave.
  const std::string& remote() const { return dialed_ ? expected_ : handshake_.remote(); }

  void send(Packet packet);
  /// Drops what is queued, and sends the reason instead.
  void abort(const std::string& reason);
  void cancel();
  /// Sends a heartbeat if one is due, and ends a silent link.
  void tick(Seconds elapsed);

 private:
  void on_frame(Pieces frame);
  void on_packet(Packet packet);
  void end(const LinkEnd& end);
  void heartbeat();
  void push(Packet packet);
  void pump();

  std::shared_ptr<Stream> stream_;
  bool dialed_;
  std::string expected_;
  const LinkSettings& settings_;
  Overhead& overhead_;
  Owner& owner_;
  Handshake handshake_;
  FrameWriter writer_;
  FrameReader reader_;
  bool writing_ = false;
  bool ended_ = false;
  bool carried_messages_ = false;
  Seconds since_heard_{0};
  Seconds since_sent_{0};
  // We ask for frames of as many bytes as the link has brought within one heartbeat.
  std::size_t wanted_ = kLeastFrameBytes;
  std::size_t window_bytes_ = 0;
  Seconds window_{0};
  bool was_midway_ = false;
};

}  // namespace rumor
