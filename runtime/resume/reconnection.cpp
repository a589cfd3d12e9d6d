#include "runtime/resume/reconnection.h"

#include <utility>

namespace rumor {

Reconnection::Reconnection(StreamHandle stream, Hello self, std::optional<Target> target,
                           const LinkSettings& settings, Overhead& overhead, Observer& observer)
    : stream_(std::move(stream)),
      link_(target ? std::optional(target->link) : std::nullopt),
      overhead_(overhead),
      observer_(observer),
      handshake_(settings.identity, std::move(self),
                 target ? std::optional(target->name) : std::nullopt, StreamPurpose::kResume),
      time_left_(settings.failure_timeout * kSilenceShare) {
  stream_.send_events_to(*this);
  for (Packet& packet : handshake_.take_outgoing()) push(std::move(packet));
}

void Reconnection::send(const wire::Resume& request) {
  Packet packet;
  *packet.header.mutable_resume() = request;
  push(std::move(packet));
}

// The other end cancels the stream once it has read this.
void Reconnection::decline(const std::string& reason, bool for_now) {
  has_declined_ = true;
  Packet packet;
  packet.header.mutable_abort()->set_reason(reason.substr(0, kMaxReasonBytes));
  packet.header.mutable_abort()->set_for_now(for_now);
  push(std::move(packet));
}

void Reconnection::tick(Seconds elapsed) {
  time_left_ -= elapsed;
  if (time_left_ <= Seconds(0)) cancel();
}

void Reconnection::on_frame(Pieces frame) {
  if (has_declined_) return;
  try {
    overhead_.received += PieceReader(frame).left();
    // No message may have a payload yet, so each frame is a whole one.
    if (const std::optional<Packet> packet = reader_.read(frame)) on_packet(*packet);
  } catch (const BadFrame&) {
    fail(StreamEnd::Kind::kBroken);
  } catch (const Refusal& refusal) {
    link_ ? fail(StreamEnd::Kind::kGone) : decline(refusal.reason, false);
  }
}

void Reconnection::on_packet(const Packet& packet) {
  const wire::Header& header = packet.header;
  if (header.has_abort())
    return fail(header.abort().for_now() ? StreamEnd::Kind::kUnreachable : StreamEnd::Kind::kGone);
  if (handshake_.done()) {
    if (link_ || !header.has_resume()) throw BadFrame("a message that is not a resume");
    return observer_.on_request(*this, header.resume(), reader_.feedback());
  }
  handshake_.receive(packet, header.has_hello() ? stream_.certified_name() : std::nullopt);
  for (Packet& reply : handshake_.take_outgoing()) push(std::move(reply));
  if (handshake_.done()) observer_.on_proven(*this);
}

void Reconnection::fail(StreamEnd::Kind kind) {
  cancel();
  observer_.on_failed(*this, kind);
}

void Reconnection::push(Packet packet) {
  writer_.push(std::move(packet));
  on_written();
}

void Reconnection::on_written() {
  if (!stream_.can_write() || writer_.empty()) return;
  const Payload frame = writer_.next();
  overhead_.sent += frame[0].size();
  stream_.write(frame);
}

}  // namespace rumor
