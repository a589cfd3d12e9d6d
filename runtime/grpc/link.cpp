#include "runtime/grpc/link.h"

#include <utility>

#include "core/util/text.h"

namespace rumor {
namespace {

using Kind = LinkEnd::Kind;

// The time between heartbeats, as a fraction of the failure timeout.
constexpr double kHeartbeatShare = 0.1;

}  // namespace

Link::Link(LinkId id, std::shared_ptr<Stream> stream, Hello self, std::optional<std::string> dialed,
           const LinkSettings& settings, Overhead& overhead, LinkOwner& owner,
           const std::function<void()>& on_closed)
    : id_(id),
      stream_(std::move(stream)),
      dialed_(dialed.has_value()),
      settings_(settings),
      overhead_(overhead),
      owner_(owner),
      handshake_(settings.identity, std::move(self), std::move(dialed)),
      sizing_(settings.failure_timeout * kHeartbeatShare, settings.local) {
  stream_->start({.on_frame = [this](Pieces frame) { on_frame(frame); },
                  .on_written =
                      [this] {
                        writing_ = false;
                        write_next_frame();
                      },
                  .on_closed =
                      [this, on_closed](const std::string& cause) {
                        on_stream_closed(cause);
                        on_closed();
                      }});
  for (Packet& packet : handshake_.take_outgoing()) push(std::move(packet));
}

void Link::send(Packet packet) {
  if (has_ended()) return;
  if (packet.header.has_leave()) state_ = State::kLeaving;
  push(std::move(packet));
}

void Link::abort(const std::string& reason, bool for_now) {
  if (has_ended()) return;
  state_ = for_now ? State::kEnded : State::kRefusing;
  Packet packet;
  packet.header.mutable_abort()->set_reason(reason.substr(0, kMaxReasonBytes));
  packet.header.mutable_abort()->set_for_now(for_now);
  push(std::move(packet));
  since_heard_ = {};
}

void Link::cancel() {
  state_ = State::kEnded;
  writer_.clear();
  stream_->cancel();
}

void Link::tick(Seconds elapsed) {
  since_heard_ += elapsed;
  since_sent_ += elapsed;
  const Seconds patience = settings_.failure_timeout * kSilenceShare;
  const Seconds beat = settings_.failure_timeout * kHeartbeatShare;
  sizing_.tick(elapsed, reader_.is_midway());
  if (since_heard_ >= patience) {
    end({Kind::kSilent, cat("it was silent for ", patience.count(), " s")});
    cancel();
  } else if (since_sent_ >= beat) {
    heartbeat();
  }
}

void Link::heartbeat() {
  if (has_ended() || !handshake_.done() || writing_) return;
  Packet packet;
  packet.header.mutable_heartbeat();
  push(std::move(packet));
}

void Link::on_frame(Pieces frame) {
  // Frames count as signs of life only after the proof, so a stranger cannot hold a link open.
  if (!has_ended() && is_proven()) since_heard_ = {};
  try {
    const std::uint64_t before = reader_.overhead();
    std::optional<Packet> packet = reader_.read(frame);
    overhead_.received += reader_.overhead() - before;
    if (handshake_.done()) round_trip_.hear(reader_.stamp());
    // A heartbeat tells the other end the new size.
    if (sizing_.on_frame(PieceReader(frame).left())) heartbeat();
    if (packet) on_packet(std::move(*packet));
  } catch (const BadFrame& error) {
    end({Kind::kLost, cat("it sent ", error.what())});
    cancel();
  } catch (const Refusal& refusal) {
    abort(refusal.reason, false);
    owner_.on_end(id_, handshake_.remote().name,
                  {dialed_ || refusal.member ? Kind::kRefused : Kind::kStranger, refusal.reason});
  }
}

void Link::on_packet(Packet packet) {
  const wire::Header& header = packet.header;
  if (header.has_abort()) return on_abort(header.abort());
  if (has_ended() || header.has_heartbeat()) return;
  if (!handshake_.done()) return continue_handshake(packet);
  const bool last = header.has_leave();
  owner_.on_packet(id_, std::move(packet), handshake_.has_admin_client());
  if (last) cancel();
}

void Link::continue_handshake(const Packet& packet) {
  const bool is_hello = packet.header.has_hello();
  handshake_.receive(packet, is_hello ? stream_->certified_name() : std::nullopt);
  const bool is_peer = !handshake_.has_admin_client();
  const Hello& remote = handshake_.remote();
  if (const auto reason = is_hello && is_peer ? owner_.objection(id_, remote) : std::nullopt) {
    abort(*reason, true);
    return owner_.on_end(id_, remote.name, {Kind::kDeclined, *reason});
  }
  for (Packet& reply : handshake_.take_outgoing()) push(std::move(reply));
  if (is_proven()) reader_.allow(handshake_.done() ? settings_.limits : kListLimits);
  if (handshake_.done() && (dialed_ || is_peer)) owner_.on_open(id_, remote, dialed_);
}

void Link::on_abort(const wire::Abort& abort) {
  Kind kind = dialed_ || handshake_.done() ? Kind::kRefused : Kind::kLost;
  if (abort.for_now()) kind = Kind::kDeclined;
  end({kind, printable(abort.reason(), kMaxReasonBytes)});
  cancel();
}

void Link::on_stream_closed(const std::string& cause) {
  if (settings_.tls && is_tls_mismatch(cause)) {
    end({Kind::kRefused, cat("TLS failed: ", cause,
                             ". All peers must use TLS, with certificates from one ca.crt.")});
  } else {
    end({Kind::kLost, cause});
  }
}

void Link::end(const LinkEnd& end) {
  if (has_ended()) return;
  state_ = State::kEnded;
  owner_.on_end(id_, handshake_.remote().name, end);
}

void Link::push(Packet packet) {
  writer_.push(std::move(packet));
  write_next_frame();
}

void Link::write_next_frame() {
  if (writing_ || writer_.empty()) return;
  const Payload frame = writer_.next(reader_.wanted(), sizing_.wanted(), round_trip_.stamp());
  overhead_.sent += frame[0].size();
  writing_ = true;
  since_sent_ = {};
  stream_->write(frame);
}

}  // namespace rumor
