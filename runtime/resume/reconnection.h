#pragma once

#include <optional>
#include <string>

#include "runtime/grpc/link.h"

namespace rumor {

/// One end of a stream that is meant to carry on a link, until it is handed to that link. It runs
/// the handshake, and lives on the event loop.
class Reconnection : private StreamUser {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    /// The other end has proved its name and credentials.
    virtual void on_proven(Reconnection& it) = 0;
    /// After its proof, the other end has sent a `resume`.
    virtual void on_request(Reconnection& it, const wire::Resume& request,
                            const Feedback& feedback) = 0;
    /// The stream has ended. `kGone` also says that whoever answers does not have the link, and
    /// `kUnreachable` that trying again may succeed.
    virtual void on_failed(Reconnection& it, StreamEnd::Kind kind) = 0;
  };

  /// Whom an end has dialed, and for which link.
  struct Target {
    LinkId link = 0;
    std::string name;
  };

  Reconnection(StreamHandle stream, Hello self, std::optional<Target> target,
               const LinkSettings& settings, Overhead& overhead, Observer& observer);
  Reconnection(const Reconnection&) = delete;
  Reconnection& operator=(const Reconnection&) = delete;

  /// The link that this end has dialed for. None if it has accepted the stream.
  std::optional<LinkId> link() const { return link_; }
  const std::string& remote_name() const { return handshake_.remote().name; }
  /// Whether it has no stream any more. Destroy it then, but not inside one of its events.
  bool is_over() const { return !stream_; }

  void send(const wire::Resume& request);
  /// Ends the stream with that reason. `for_now` says that this end still has the link.
  void decline(const std::string& reason, bool for_now);
  ProvenStream release() { return {std::move(stream_), writer_.sequence(), reader_.sequence()}; }
  void cancel() { stream_.drop(); }
  /// Cancels it once it is older than any link would wait.
  void tick(Seconds elapsed);

 private:
  void on_frame(Pieces frame) override;
  void on_written() override;
  void on_closed(const StreamEnd& end) override { fail(end.kind); }
  void on_packet(const Packet& packet);
  void fail(StreamEnd::Kind kind);
  void push(Packet packet);

  StreamHandle stream_;
  std::optional<LinkId> link_;
  Overhead& overhead_;
  Observer& observer_;
  Handshake handshake_;
  FrameWriter writer_;
  FrameReader reader_;
  Seconds time_left_;
  bool has_declined_ = false;
};

}  // namespace rumor
