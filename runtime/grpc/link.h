#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/grpc/frame_sizing.h"
#include "runtime/grpc/handshake.h"
#include "runtime/grpc/stream.h"

namespace rumor {

/// What all of a peer's links have in common.
struct LinkSettings {
  Identity identity;
  std::optional<TlsFiles> tls;
  PayloadLimits limits;
  Seconds failure_timeout;
  bool local = false;  ///< All peers are on this machine, so no link will suddenly slow down.
};

/// Decides which links there should be, and receives their events. All its methods run on the
/// event loop.
class LinkOwner {
 public:
  virtual ~LinkOwner() = default;
  virtual Hello hello() = 0;
  /// Returns the reason why the link must not open now, if there is one. The other end has sent its
  /// hello, but has not proved anything yet.
  virtual std::optional<std::string> objection(LinkId link, const Hello& hello) = 0;
  /// This is not called for a link from an admin client.
  virtual void on_open(LinkId link, const Hello& hello, bool dialed) = 0;
  /// May throw BadFrame, which ends the link as lost.
  virtual void on_packet(LinkId link, Packet packet, bool admin_client) = 0;
  /// Called at most once per link, and never after `abort`, `cancel` or a `leave` from the other
  /// end.
  virtual void on_end(LinkId link, const std::string& name, const LinkEnd& end) = 0;
  virtual void on_tick(Seconds elapsed) = 0;
  /// One of the other methods has thrown an exception that is not BadFrame.
  virtual void on_error(const std::string& error) = 0;
};

/// One stream to another peer, with its handshake, frames and heartbeats. It lives on the event
/// loop.
///
/// Cancelling a stream may lose frames. So the end that sends the last message waits, and the end
/// that receives it cancels.
class Link {
 public:
  /// A dialer gives the name that it expects to reach. Only `on_closed` may destroy the link.
  Link(LinkId id, std::shared_ptr<Stream> stream, Hello self, std::optional<std::string> dialed,
       const LinkSettings& settings, Overhead& overhead, LinkOwner& owner,
       const std::function<void()>& on_closed);

  bool dialed() const { return dialed_; }
  bool is_proven() const { return handshake_.authenticated(); }
  /// Whether this end has sent its last message, and waits for the other end to receive it.
  bool is_parting() const { return state_ == State::kLeaving || state_ == State::kRefusing; }
  std::optional<double> round_trip() const { return round_trip_.seconds(); }

  void send(Packet packet);
  /// Refuses the link. With `for_now`, the other end may try again.
  void abort(const std::string& reason, bool for_now);
  void cancel();
  /// Sends a heartbeat if one is due, and ends a silent link.
  void tick(Seconds elapsed);

 private:
  enum class State {
    kOpen,
    kLeaving,   // This end has sent a `leave`, and waits for the other end to cancel.
    kRefusing,  // This end has sent a final refusal, and waits likewise. The owner is done with it.
    kEnded,     // The owner is done with the link, and the stream is closing.
  };

  bool has_ended() const { return state_ == State::kRefusing || state_ == State::kEnded; }
  void on_frame(Pieces frame);
  void on_packet(Packet packet);
  void continue_handshake(const Packet& packet);
  void on_abort(const wire::Abort& abort);
  void on_stream_closed(const std::string& cause);
  void end(const LinkEnd& end);
  void heartbeat();
  void push(Packet packet);
  void write_next_frame();

  LinkId id_;
  std::shared_ptr<Stream> stream_;
  bool dialed_;
  const LinkSettings& settings_;
  Overhead& overhead_;
  LinkOwner& owner_;
  Handshake handshake_;
  FrameWriter writer_;
  FrameReader reader_;
  FrameSizing sizing_;
  RoundTrip round_trip_;
  bool writing_ = false;
  State state_ = State::kOpen;
  Seconds since_heard_{0};
  Seconds since_sent_{0};
};

}  // namespace rumor
