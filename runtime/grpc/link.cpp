#include "runtime/grpc/link.h"

#include <utility>

#include "core/util/text.h"

namespace rumor {
namespace {

using Kind = LinkEnd::Kind;

// Of the failure timeout.
constexpr double kHeartbeatShare = 0.1;

// For a link that brings that many bytes within a heartbeat. The longest frames are only for the
// fastest links: if one suddenly slows down, a frame must still come before the timeout.
std::size_t frame_bytes_for(std::size_t bytes, const LinkSettings& settings) {
  return std::clamp(
      std::max(std::min(bytes, BytesPool::kSlabBytes), bytes / (settings.local ? 1 : 64)),
      kLeastFrameBytes, kFramePayloadBytes);
}

}  // namespace

Link::Link(LinkId id, std::shared_ptr<Stream> stream, Hello self, std::optional<std::string> dialed,
           const LinkSettings& settings, Overhead& overhead, Owner& owner)
    : id_(id),
      stream_(std::move(stream)),
      dialed_(dialed.has_value()),
      settings_(settings),
      overhead_(overhead),
      owner_(owner),
      handshake_(settings.identity, std::move(self), std::move(dialed)) {
  stream_->start({.on_frame = [this](Pieces frame) { on_frame(frame); },
                  .on_written =
                      [this] {
                        writing_ = false;
                        pump();
                      },
                  .on_closed = [this](const std::string& cause) { on_closed(cause); }});
  for (Packet& packet : handshake_.take_outgoing()) push(std::move(packet));
}

void Link::send(Packet packet) {
  if (ended_) return;
  parting_ = parting_ || packet.header.has_leave();
  push(std::move(packet));
}

void Link::abort(const std::string& reason, bool for_now) {
  if (std::exchange(ended_, true)) return;
  parting_ = !for_now;
  Packet packet;
  packet.header.mutable_abort()->set_reason(reason.substr(0, kMaxReasonBytes));
  packet.header.mutable_abort()->set_for_now(for_now);
  push(std::move(packet));
  since_heard_ = {};
}

void Link::cancel() {
  ended_ = true;
  parting_ = false;
  writer_.clear();
  stream_->cancel();
}

void Link::tick(Seconds elapsed) {
  since_heard_ += elapsed;
  since_sent_ += elapsed;
  const Seconds patience = settings_.failure_timeout * kSilenceShare;
  const Seconds beat = settings_.failure_timeout * kHeartbeatShare;
  window_ += elapsed;
  if (window_ >= beat) {
    // Only a window that began and ended inside messages shows that the link can carry no more.
    if (std::exchange(was_midway_, reader_.is_midway()) && was_midway_) {
      wanted_ = std::min(wanted_, frame_bytes_for(window_bytes_, settings_));
    }
    window_ = {};
    window_bytes_ = 0;
  }
  if (since_heard_ >= patience) {
    end({Kind::kSilent, cat("it was silent for ", patience.count(), " s")});
    cancel();
  } else if (since_sent_ >= beat) {
    heartbeat();
  }
}

void Link::heartbeat() {
  if (ended_ || !handshake_.done() || writing_) return;
  Packet packet;
  packet.header.mutable_heartbeat();
  push(std::move(packet));
}

void Link::on_frame(Pieces frame) {
  // A stranger cannot hold a link open by talking.
  if (!ended_ && is_proven()) since_heard_ = {};
  try {
    const std::uint64_t before = reader_.overhead();
    std::optional<Packet> packet = reader_.read(frame);
    overhead_.received += reader_.overhead() - before;
    if (handshake_.done()) round_trip_.hear(reader_.stamp());
    for (const auto& piece : frame) window_bytes_ += piece.size();
    if (window_bytes_ >= 2 * wanted_ && frame_bytes_for(window_bytes_, settings_) > wanted_) {
      wanted_ = frame_bytes_for(window_bytes_, settings_);
      heartbeat();
    }
    if (packet) on_packet(std::move(*packet));
  } catch (const BadFrame& error) {
    end({Kind::kLost, cat("it sent ", error.what())});
    cancel();
  } catch (const Refusal& refusal) {
    abort(refusal.reason, false);
    owner_.on_end(*this,
                  {dialed_ || refusal.member ? Kind::kRefused : Kind::kStranger, refusal.reason});
  }
}

void Link::on_packet(Packet packet) {
  const wire::Header& header = packet.header;
  if (header.has_abort()) return on_abort(header.abort());
  if (ended_ || header.has_heartbeat()) return;
  if (!handshake_.done()) return shake(packet);
  const bool last = header.has_leave();
  owner_.on_packet(*this, std::move(packet));
  if (last) cancel();
}

void Link::shake(const Packet& packet) {
  const bool greets = packet.header.has_hello();
  handshake_.receive(packet, greets ? stream_->certified_name() : std::nullopt);
  if (const auto reason = greets && !has_admin_client() ? owner_.objection(*this) : std::nullopt) {
    abort(*reason, true);
    return owner_.on_end(*this, {Kind::kDeclined, *reason});
  }
  for (Packet& reply : handshake_.take_outgoing()) push(std::move(reply));
  if (is_proven()) reader_.allow(handshake_.done() ? settings_.limits : kListLimits);
  if (handshake_.done()) owner_.on_open(*this);
}

void Link::on_abort(const wire::Abort& abort) {
  Kind kind = dialed_ || handshake_.done() ? Kind::kRefused : Kind::kLost;
  if (abort.for_now()) kind = Kind::kDeclined;
  end({kind, printable(abort.reason(), kMaxReasonBytes)});
  cancel();
}

void Link::on_closed(const std::string& cause) {
  if (settings_.tls && is_tls_mismatch(cause)) {
    end({Kind::kRefused, cat("TLS failed: ", cause,
                             ". All peers must use TLS, with certificates from one ca.crt.")});
  } else {
    end({Kind::kLost, cause});
  }
  owner_.on_closed(*this);
}

void Link::end(const LinkEnd& end) {
  if (!std::exchange(ended_, true)) owner_.on_end(*this, end);
}

void Link::push(Packet packet) {
  writer_.push(std::move(packet));
  pump();
}

void Link::pump() {
  if (writing_ || writer_.empty()) return;
  const Payload frame = writer_.next(reader_.wanted(), wanted_, round_trip_.stamp());
  overhead_.sent += frame[0].size();
  writing_ = true;
  since_sent_ = {};
  stream_->write(frame);
}

}  // namespace rumor
