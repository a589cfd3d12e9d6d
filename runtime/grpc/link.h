#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/grpc/frame_sizing.h"
#include "runtime/grpc/link_settings.h"
#include "runtime/grpc/stream_handle.h"

namespace rumor {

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
  /// Where to dial that peer in order to resume a link. Empty if it has no address.
  virtual Address address_of(const std::string& /*name*/) { return {}; }
  /// The link to that peer has moved to a new stream, and has lost nothing.
  virtual void on_resume(const std::string& /*name*/, const std::string& /*cause*/) {}
  virtual void on_tick(Seconds elapsed) = 0;
  /// One of the other methods has thrown an exception that is not BadFrame.
  virtual void on_error(const std::string& error) = 0;
};

/// A peer's links that have lost their streams, and wait for new ones.
class BrokenLinks {
 public:
  virtual ~BrokenLinks() = default;
  virtual bool has_one_to(const std::string& name) const = 0;
  /// Ends them as lost.
  virtual void give_up_on(const std::string& name) = 0;
};

/// A stream whose handshake is done, on its way to the link that it will carry on.
struct ProvenStream {
  StreamHandle stream;
  std::uint64_t frames_written = 0;
  std::uint64_t frames_read = 0;
};

/// The messages to and from another peer, with the handshake, frames and heartbeats. It lives on
/// the event loop.
///
/// With `LinkSettings::resumes`, an open link can move to a new stream, which LinkRecovery finds.
/// Each end then sends again what the other has not received, and the owner notices nothing.
///
/// Cancelling a stream may lose frames. So the end that sends the last message waits until the
/// other end has cancelled, or has acknowledged it.
class Link : private StreamUser {
 public:
  /// A dialer gives the name that it expects to reach.
  Link(LinkId id, StreamHandle stream, Hello self, std::optional<std::string> dialed,
       const LinkSettings& settings, Overhead& overhead, LinkOwner& owner,
       BrokenLinks& broken_links);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  bool dialed() const { return dialed_; }
  bool is_proven() const { return handshake_.authenticated(); }
  /// Whether this end has sent its last message, and waits for the other end to receive it.
  bool is_parting() const { return state_ == State::kLeaving || state_ == State::kRefusing; }
  /// Whether nothing more will happen on it. Destroy it then, but not inside one of its events.
  bool is_over() const { return has_ended() && !stream_; }
  std::optional<double> round_trip() const { return round_trip_.seconds(); }

  void send(Packet packet);
  /// Refuses the link. With `for_now`, the other end may try again.
  void abort(const std::string& reason, bool for_now);
  void cancel();
  /// Sends a heartbeat if one is due, and ends a silent link.
  void tick(Seconds elapsed);

  const std::string& remote_name() const { return handshake_.remote().name; }
  /// Whether the link is open, and could move to a new stream.
  bool is_resumable() const;
  /// Whether it is resumable, and has no stream.
  bool is_broken() const { return is_resumable() && !stream_; }
  /// Whether it is broken, or else its dialer should replace a stream that has stalled.
  bool needs_stream() const;
  /// Names this link and its present stream.
  wire::Resume reference() const;
  /// For the dialer: moves to that stream.
  void resume_on(ProvenStream stream);
  /// For the listener: moves to the stream on which the dialer has sent `request`, in a frame that
  /// said `feedback`.
  void accept_resume(ProvenStream stream, const wire::Resume& request, const Feedback& feedback);
  /// For the dialer: the listener says that it has lost the stream that `report` names.
  void hear_of_break(const wire::Resume& report);
  /// Ends the link as lost, because the other end no longer has it.
  void give_up();

 private:
  enum class State {
    kOpen,
    kLeaving,   // This end has sent a `leave`, and waits for the other end to receive it.
    kRefusing,  // This end has sent a final refusal, and waits likewise. The owner is done with it.
    kLeft,      // This end acknowledges a `leave`. The owner is done with the link.
    kEnded,     // The owner is done with the link, and the stream is closing.
  };
  // How the present stream is doing.
  enum class Flow {
    kAwaitingResume,  // The dialer does not know yet from where to send again.
    kNew,             // It has brought no frame since the link moved to it.
    kFlowing,
    kReportedStalled,  // The other end does not get our frames.
  };

  bool has_ended() const { return state_ != State::kOpen && state_ != State::kLeaving; }
  bool is_stalled() const;
  void on_frame(Pieces frame) override;
  void on_written() override { write_next_frame(); }
  void on_closed(const StreamEnd& closed) override;
  void on_packet(Packet packet);
  void on_leave();
  void on_abort(const wire::Abort& abort);
  void continue_handshake(const Packet& packet);
  std::optional<std::string> find_objection(bool is_hello, bool is_proof);
  void take_stream(ProvenStream proven);
  void finish_resume();
  void end(const LinkEnd& end);
  void lose(const std::string& cause);
  void heartbeat();
  void push(Packet packet);
  void write_next_frame();

  LinkId id_;
  StreamHandle stream_;
  bool dialed_;
  const LinkSettings& settings_;
  Overhead& overhead_;
  LinkOwner& owner_;
  BrokenLinks& broken_links_;
  Handshake handshake_;
  FrameWriter writer_;
  FrameReader reader_;
  FrameSizing sizing_;
  RoundTrip round_trip_;
  State state_ = State::kOpen;
  Flow flow_ = Flow::kFlowing;
  bool objects_after_proof_ = false;
  std::optional<wire::Header> interjection_;  // It goes ahead of the writer's frames.
  std::uint64_t epoch_ = 0;                   // As in wire::Resume.
  std::uint64_t reported_position_ = 0;       // The reader's, when this end last sent a frame.
  std::string break_cause_;                   // Why it lost or gave up its last stream.
  Seconds since_heard_{0};
  Seconds since_sent_{0};
};

}  // namespace rumor
