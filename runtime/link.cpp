#include "runtime/link.h"

#include <utility>

#include "core/text.h"

namespace rumor {
namespace {

constexpr std::size_t kMaxReasonBytes = 2000;

// As shares of the failure timeout. Silence counts as loss a little early, so that the report has
// reached every peer by the timeout.
constexpr double kHeartbeatShare = 0.1;
constexpr double kSilenceShare = 0.8;

}  // namespace

Link::Link(std::shared_ptr<Stream> stream, std::optional<std::string> dialed,
           const LinkSettings& settings, Overhead& overhead, Owner& owner)
    : stream_(std::move(stream)),
      dialed_(dialed.has_value()),
      expected_(dialed.value_or("")),
      settings_(settings),
      overhead_(overhead),
      owner_(owner),
      handshake_(settings.identity, std::move(dialed)) {
  stream_->start({.on_frame = [this](Pieces frame) { on_frame(frame); },
                  .on_written =
                      [this] {
                        writing_ = false;
                        pump();
                      },
                  .on_closed =
                      [this](const std::string& cause) {
                        end({LinkEnd::Kind::kLost, cause});
                        owner_.on_closed(*this);
                      }});
  for (Packet& packet : handshake_.take_outgoing()) push(std::move(packet));
}

void Link::send(Packet packet) {
  if (ended_) return;
  carried_messages_ = true;
  push(std::move(packet));
}

void Link::abort(const std::string& reason) {
  if (std::exchange(ended_, true)) return;
  // The other end must get our half of the handshake, to know that the reason is no stranger's.
  if (carried_messages_) writer_.clear();
  Packet packet;
  packet.header.mutable_abort()->set_reason(reason.substr(0, kMaxReasonBytes));
  push(std::move(packet));
  since_heard_ = {};
}

void Link::cancel() {
  ended_ = true;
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
      wanted_ = std::clamp(window_bytes_, kLeastFrameBytes, wanted_);
    }
    window_ = {};
    window_bytes_ = 0;
  }
  if (since_heard_ >= patience) {
    end({LinkEnd::Kind::kLost, cat("it was silent for ", patience.count(), " s")});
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
  if (!ended_) since_heard_ = {};
  try {
    const std::uint64_t before = reader_.overhead();
    std::optional<Packet> packet = reader_.read(frame);
    overhead_.received += reader_.overhead() - before;
    for (const auto& piece : frame) window_bytes_ += piece.size();
    if (wanted_ < kFramePayloadBytes && window_bytes_ >= 2 * wanted_) {
      wanted_ = std::min(window_bytes_, kFramePayloadBytes);
      heartbeat();
    }
    if (packet) on_packet(std::move(*packet));
  } catch (const BadFrame& error) {
    end({LinkEnd::Kind::kLost, cat("it sent ", error.what())});
    cancel();
  } catch (const Refusal& refusal) {
    abort(refusal.reason);
    owner_.on_end(*this, {LinkEnd::Kind::kRefused, refusal.reason, refusal.member});
  }
}

void Link::on_packet(Packet packet) {
  const wire::Header& header = packet.header;
  if (header.has_abort()) {
    end({LinkEnd::Kind::kAborted, printable(header.abort().reason(), kMaxReasonBytes),
         handshake_.done()});
    return cancel();
  }
  if (ended_ || header.has_heartbeat()) return;
  if (!handshake_.done()) {
    handshake_.receive(packet);
    if (!dialed_ && owner_.is_too_early(*this)) return cancel();
    for (Packet& reply : handshake_.take_outgoing()) push(std::move(reply));
    if (handshake_.authenticated()) reader_.allow(Identity::kTermsLimits);
    if (!handshake_.done()) return;
    reader_.allow(settings_.limits);
    return owner_.on_open(*this);
  }
  const bool last = header.has_leave();
  owner_.on_packet(*this, std::move(packet));
  if (last) {
    end({LinkEnd::Kind::kLeft});
    cancel();
  }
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
  const Payload frame = writer_.next(reader_.wanted(), wanted_);
  overhead_.sent += frame[0].size();
  writing_ = true;
  since_sent_ = {};
  stream_->write(frame);
}

}  // namespace rumor
