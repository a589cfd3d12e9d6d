#include "runtime/grpc/link.h"

#include <utility>

#include "core/util/text.h"

namespace rumor {
namespace {

using Kind = LinkEnd::Kind;

// Every frame acknowledges. An end that has nothing else to send does so after this many bytes.
constexpr std::uint64_t kAcknowledgeBytes = FrameWriter::kWindowBytes / 16;

}  // namespace

Link::Link(LinkId id, StreamHandle stream, Hello self, std::optional<std::string> dialed,
           const LinkSettings& settings, Overhead& overhead, LinkOwner& owner,
           BrokenLinks& broken_links)
    : id_(id),
      stream_(std::move(stream)),
      dialed_(dialed.has_value()),
      settings_(settings),
      overhead_(overhead),
      owner_(owner),
      broken_links_(broken_links),
      handshake_(settings.identity, std::move(self), std::move(dialed)),
      writer_(settings.resumes),
      sizing_(settings.failure_timeout * kHeartbeatShare, settings.local) {
  stream_.send_events_to(*this);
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
  stream_.drop();
}

void Link::tick(Seconds elapsed) {
  since_heard_ += elapsed;
  since_sent_ += elapsed;
  const Seconds patience = settings_.failure_timeout * kSilenceShare;
  const Seconds beat = settings_.failure_timeout * kHeartbeatShare;
  sizing_.tick(elapsed, reader_.is_midway());
  if (since_heard_ >= patience) {
    end({Kind::kSilent, cat("it was silent for ", patience.count(), " s",
                            is_broken() ? cat(" (", break_cause_, ")") : "")});
    cancel();
  } else if (since_sent_ >= beat) {
    heartbeat();
  }
}

bool Link::is_resumable() const {
  return settings_.resumes && handshake_.done() && !handshake_.has_admin_client() && !has_ended();
}

bool Link::needs_stream() const {
  if (!is_resumable()) return false;
  return !stream_ || (dialed_ && (is_stalled() || flow_ == Flow::kReportedStalled));
}

// A stream stalls in an outage, where TCP backs off for ever longer; when a NAT forgets it; and
// when the link slows down so far that the large frames in its buffers take too long. A new stream
// cures all three. If that one brings nothing either, a third would only throw away half a frame.
bool Link::is_stalled() const {
  return flow_ == Flow::kFlowing && since_heard_ >= settings_.failure_timeout * kStallShare;
}

wire::Resume Link::reference() const {
  wire::Resume resume;
  resume.set_link(handshake_.link_key());
  resume.set_epoch(epoch_);
  return resume;
}

void Link::resume_on(ProvenStream stream) {
  ++epoch_;
  take_stream(std::move(stream));
  flow_ = Flow::kAwaitingResume;
  write_next_frame();
}

void Link::accept_resume(ProvenStream stream, const wire::Resume& request,
                         const Feedback& feedback) {
  // The dialer has given up this stream for a later one, which has overtaken it.
  if (request.epoch() <= epoch_) return;
  epoch_ = request.epoch();
  take_stream(std::move(stream));
  try {
    reader_.hear(feedback);
    finish_resume();
  } catch (const BadFrame& error) {
    lose(cat("it sent ", error.what()));
  }
}

void Link::hear_of_break(const wire::Resume& report) {
  if (report.epoch() == epoch_ && flow_ != Flow::kAwaitingResume) flow_ = Flow::kReportedStalled;
}

void Link::give_up() { lose(break_cause_); }

void Link::take_stream(ProvenStream proven) {
  // The handshake is a sign of life, but streams that never bring a frame must not keep a link
  // open.
  if (flow_ == Flow::kFlowing || flow_ == Flow::kReportedStalled) since_heard_ = {};
  if (stream_) break_cause_ = "the connection stalled";
  stream_ = std::move(proven.stream);
  stream_.send_events_to(*this);
  writer_.continue_at(proven.frames_written);
  reader_.continue_at(proven.frames_read);
  sizing_.restart();
  flow_ = Flow::kNew;
  *interjection_.emplace().mutable_resume() = reference();
}

// The last frame has said how far the other end got, and it takes no more from the old stream.
void Link::finish_resume() {
  writer_.acknowledge(reader_.feedback().received);
  writer_.rewind();
  flow_ = Flow::kNew;
  owner_.on_resume(remote_name(), break_cause_);
  write_next_frame();
  if (writer_.empty()) since_sent_ = settings_.failure_timeout;  // A heartbeat is due at once.
}

void Link::on_frame(Pieces frame) {
  try {
    const std::uint64_t before = reader_.overhead();
    std::optional<Packet> packet = reader_.read(frame);
    overhead_.received += reader_.overhead() - before;
    if (packet && packet->header.has_abort()) return on_abort(packet->header.abort());
    if ((flow_ == Flow::kAwaitingResume) != (packet && packet->header.has_resume()))
      throw BadFrame("a frame that has no place in resuming a link");
    if (flow_ == Flow::kAwaitingResume) return finish_resume();
    // Only an acknowledgement can follow a `leave`. Then both ends have had the other's.
    if (state_ == State::kLeft) return cancel();

    // Frames count as signs of life only after the proof, so a stranger cannot hold a link open.
    if (!has_ended() && is_proven()) since_heard_ = {};
    const Feedback& feedback = reader_.feedback();
    flow_ = feedback.stalled ? Flow::kReportedStalled : Flow::kFlowing;
    if (handshake_.done()) round_trip_.hear(feedback.stamp);
    writer_.acknowledge(feedback.received);
    // A heartbeat tells the other end the new size, or the new position.
    const bool has_grown = sizing_.on_frame(PieceReader(frame).left());
    if (has_grown || reader_.position() - reported_position_ >= kAcknowledgeBytes) heartbeat();
    if (packet) on_packet(std::move(*packet));
    if (state_ == State::kLeaving && is_resumable() && writer_.is_acknowledged()) cancel();
    write_next_frame();
  } catch (const BadFrame& error) {
    lose(cat("it sent ", error.what()));
  } catch (const Refusal& refusal) {
    abort(refusal.reason, false);
    owner_.on_end(id_, remote_name(),
                  {dialed_ || refusal.member ? Kind::kRefused : Kind::kStranger, refusal.reason});
  }
}

void Link::on_packet(Packet packet) {
  if (has_ended() || packet.header.has_heartbeat()) return;
  if (!handshake_.done()) return continue_handshake(packet);
  const bool last = packet.header.has_leave();
  owner_.on_packet(id_, std::move(packet), handshake_.has_admin_client());
  if (last) on_leave();
}

// To an end that can resume, a cancelled stream looks like a broken one. So it gets an
// acknowledgement, and cancels by itself.
void Link::on_leave() {
  if (!is_resumable()) return cancel();
  writer_.clear();
  state_ = State::kLeft;
  interjection_.emplace().mutable_heartbeat();
}

void Link::continue_handshake(const Packet& packet) {
  const bool is_hello = packet.header.has_hello();
  handshake_.receive(packet, is_hello ? stream_.certified_name() : std::nullopt);
  if (const auto reason = find_objection(is_hello, packet.header.has_proof())) {
    abort(*reason, true);
    return owner_.on_end(id_, remote_name(), {Kind::kDeclined, *reason});
  }
  for (Packet& reply : handshake_.take_outgoing()) push(std::move(reply));
  if (!is_proven()) return;
  since_heard_ = {};
  reader_.allow(handshake_.done() ? settings_.limits : kListLimits);
  if (handshake_.done() && (dialed_ || !handshake_.has_admin_client()))
    owner_.on_open(id_, handshake_.remote(), dialed_);
}

// A peer that opens a new link has given up its old one, or is a new process. The owner would
// object that it has a link already, so the broken one ends first. That needs the proof.
std::optional<std::string> Link::find_objection(bool is_hello, bool is_proof) {
  if (handshake_.has_admin_client()) return std::nullopt;
  if (is_hello) {
    objects_after_proof_ = broken_links_.has_one_to(remote_name());
    if (objects_after_proof_) return std::nullopt;
  } else {
    if (!is_proof) return std::nullopt;
    broken_links_.give_up_on(remote_name());
    if (!objects_after_proof_) return std::nullopt;
  }
  return owner_.objection(id_, handshake_.remote());
}

void Link::on_abort(const wire::Abort& abort) {
  if (flow_ == Flow::kAwaitingResume)
    return lose(break_cause_ + ", and that peer has dropped the link");
  Kind kind = dialed_ || handshake_.done() ? Kind::kRefused : Kind::kLost;
  if (abort.for_now()) kind = Kind::kDeclined;
  end({kind, printable(abort.reason(), kMaxReasonBytes)});
  cancel();
}

void Link::on_closed(const StreamEnd& closed) {
  stream_.drop();
  if (is_resumable()) {
    break_cause_ = closed.cause;
    return;
  }
  if (settings_.tls && is_tls_mismatch(closed.cause)) {
    end({Kind::kRefused, cat("TLS failed: ", closed.cause,
                             ". All peers must use TLS, with certificates from one ca.crt.")});
  } else {
    end({closed.kind == StreamEnd::Kind::kRefused ? Kind::kRefused : Kind::kLost, closed.cause});
  }
  cancel();
}

void Link::end(const LinkEnd& end) {
  if (has_ended()) return;
  state_ = State::kEnded;
  owner_.on_end(id_, remote_name(), end);
}

void Link::lose(const std::string& cause) {
  end({Kind::kLost, cause});
  cancel();
}

// If a frame is on its way out, the next one will say the same.
void Link::heartbeat() {
  if (has_ended() || !handshake_.done() || !stream_.can_write()) return;
  if (flow_ != Flow::kAwaitingResume) interjection_.emplace().mutable_heartbeat();
  write_next_frame();
}

void Link::push(Packet packet) {
  writer_.push(std::move(packet));
  write_next_frame();
}

void Link::write_next_frame() {
  const bool has_message =
      !writer_.empty() && !writer_.is_window_full() && flow_ != Flow::kAwaitingResume;
  if (!stream_.can_write() || !(interjection_ || has_message)) return;
  const Feedback feedback = {sizing_.wanted(), round_trip_.stamp(), reader_.position(),
                             is_stalled()};
  const Payload frame = interjection_
                            ? writer_.interject(*std::exchange(interjection_, {}), feedback)
                            : writer_.next(reader_.feedback().wanted, feedback);
  overhead_.sent += frame[0].size();
  reported_position_ = feedback.received;
  since_sent_ = {};
  stream_.write(frame);
}

}  // namespace rumor
