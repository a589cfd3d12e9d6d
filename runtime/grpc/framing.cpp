#include "runtime/grpc/framing.h"

#include <algorithm>
#include <utility>

#include "core/util/text.h"

namespace rumor {
namespace {

// The protobuf tags of Frame's fields.
constexpr char kHeaderTag = 0x0a;
constexpr char kChecksumTag = 0x11;
constexpr char kPayloadTag = 0x1a;

void append_varint(std::string& out, std::size_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

std::span<const std::byte> bytes_of(const std::string& text) {
  return std::as_bytes(std::span(text));
}

template <typename T>
T read_plain(PieceReader& frame) {
  T value{};
  if (frame.left() < sizeof value) throw BadFrame("a frame that is cut short");
  frame.copy(&value, sizeof value);
  return value;
}

void expect_tag(PieceReader& frame, char tag) {
  if (read_plain<char>(frame) != tag) throw BadFrame("a frame with its fields out of order");
}

std::size_t read_length(PieceReader& frame) {
  std::size_t length = 0;
  for (int shift = 0; shift < 35; shift += 7) {
    const auto byte = read_plain<std::uint8_t>(frame);
    length |= std::size_t{byte & 0x7fU} << shift;
    if (byte < 0x80 && length <= frame.left()) return length;
    if (byte < 0x80) break;
  }
  throw BadFrame("a frame with a wrong length");
}

bool is_diff(const wire::Header& header) {
  const wire::Publication::Kind kind = header.publication().kind();
  return header.has_publication() &&
         (kind == wire::Publication::DIFF || kind == wire::Publication::WHOLE);
}

}  // namespace

void FrameWriter::clear() {
  queue_.clear();
  retains_ = begun_ = false;
  next_ = part_ = offset_ = 0;
}

Payload FrameWriter::next(std::size_t limit, const Feedback& feedback) {
  Packet& packet = queue_[next_];
  wire::Header header;
  if (std::exchange(begun_, true)) {
    header.mutable_more();
  } else {
    header = packet.header;
    if (packet.timed) limit = 0;
    for (const Bytes& part : packet.payload) header.add_parts(part.size());
    ++sent_;
  }

  Payload frame(1);
  std::size_t size = 0;
  for (; part_ < packet.payload.size(); ++part_, offset_ = 0) {
    Bytes& part = packet.payload[part_];
    const std::size_t count = std::min(part.size() - offset_, limit - size);
    if (count > 0) frame.push_back(part.slice(offset_, count));
    size += count;
    offset_ += count;
    if (offset_ < part.size()) break;
    if (!retains_) part = {};
  }
  sent_ += size;
  if (part_ == packet.payload.size()) {
    if (retains_) {
      ++next_;
    } else {
      queue_.pop_front();
    }
    begun_ = false;
    part_ = 0;
  }
  seal(header, feedback, frame);
  return frame;
}

Payload FrameWriter::interject(wire::Header header, const Feedback& feedback) {
  Payload frame(1);
  seal(header, feedback, frame);
  return frame;
}

// Puts the framing in the frame's first piece.
void FrameWriter::seal(wire::Header& header, const Feedback& feedback, Payload& frame) {
  header.set_sequence(sequence_++);
  header.set_frame_bytes(feedback.wanted);
  header.set_clock(feedback.stamp.clock);
  header.set_echo(feedback.stamp.echo);
  header.set_received(feedback.received);
  header.set_stalled(feedback.stalled);
  const std::string head = header.SerializeAsString();
  checksum_.add(bytes_of(head));
  for (const Bytes& slice : std::span(frame).subspan(1)) checksum_.add(slice.as());

  std::string framing(1, kHeaderTag);
  append_varint(framing, head.size());
  framing += head + kChecksumTag;
  const std::uint64_t sum = checksum_.finish();
  framing.append(reinterpret_cast<const char*>(&sum), sizeof sum);
  framing += kPayloadTag;
  append_varint(framing, total_size(frame));
  frame[0] = to_bytes(framing);
}

void FrameWriter::acknowledge(std::uint64_t position) {
  if (!retains_ || position == acknowledged_) return;
  if (position < acknowledged_ || position > sent_) {
    throw BadFrame(cat("an acknowledgement of position ", position, ", where one from ",
                       acknowledged_, " to ", sent_, " was due"));
  }
  acknowledged_ = position;
  for (; next_ > 0; --next_) {
    const std::uint64_t end = front_ + 1 + total_size(queue_.front().payload);
    if (end > position) break;
    front_ = end;
    queue_.pop_front();
  }
}

void FrameWriter::rewind() {
  sent_ = acknowledged_;
  begun_ = sent_ > front_;
  next_ = part_ = offset_ = 0;
  if (!begun_) return;
  const Payload& parts = queue_.front().payload;
  for (offset_ = sent_ - front_ - 1; offset_ >= parts[part_].size(); ++part_)
    offset_ -= parts[part_].size();
}

std::optional<Packet> FrameReader::read(Pieces pieces) {
  PieceReader frame(pieces);
  const std::size_t frame_bytes = frame.left();
  expect_tag(frame, kHeaderTag);
  std::string head(read_length(frame), '\0');
  frame.copy(head.data(), head.size());
  expect_tag(frame, kChecksumTag);
  const auto sum = read_plain<std::uint64_t>(frame);
  expect_tag(frame, kPayloadTag);
  const std::size_t size = read_length(frame);
  if (size != frame.left()) throw BadFrame("a frame with a wrong length");
  overhead_ += frame_bytes - size;

  checksum_.add(bytes_of(head));
  for (PieceReader rest = frame; rest.left() > 0; rest.skip(rest.here().size())) {
    checksum_.add(rest.here());
  }
  if (checksum_.finish() != sum) throw BadFrame("a frame that fails its checksum");

  wire::Header header;
  if (!header.ParseFromString(head)) throw BadFrame("a frame with a malformed header");
  if (header.sequence() != sequence_) {
    throw BadFrame(cat("frame ", header.sequence(), " where ", sequence_, " was due"));
  }
  ++sequence_;
  feedback_ = {std::clamp<std::size_t>(header.frame_bytes(), kLeastFrameBytes, kFramePayloadBytes),
               {header.clock(), header.echo()},
               header.received(),
               header.stalled()};

  if (header.has_abort() || header.has_heartbeat() || header.has_resume())
    return Packet{std::move(header)};
  if (header.has_more() != partial_.has_value()) throw BadFrame("a message's frames out of order");
  if (!partial_) begin(std::move(header));
  // Share the frame's memory only if it is mostly payload. A few bytes must not keep a long header
  // alive.
  fill(frame, 2 * size >= frame_bytes);
  if (missing_ > 0) return std::nullopt;
  partial_->seconds = Seconds(std::chrono::steady_clock::now() - begun_at_).count();
  return std::exchange(partial_, std::nullopt);
}

void FrameReader::begin(wire::Header header) {
  begun_at_ = std::chrono::steady_clock::now();
  missing_ = offset_ = 0;
  part_ = 0;
  std::size_t parts = 0;
  for (const std::uint64_t size : header.parts()) {
    if (size > limits_.bytes - missing_ || ++parts > limits_.parts) {
      throw BadFrame("a message that is larger than any that this model needs");
    }
    missing_ += size;
  }
  partial_ = Packet{std::move(header)};
  ++position_;
}

// A diff stays in the buffers that received it. The exception is a part that is one long block,
// which must be decoded in one piece.
void FrameReader::fill(PieceReader& frame, bool may_share) {
  constexpr std::size_t kMostPieces = 512;
  if (frame.left() > missing_) throw BadFrame("more payload than it announced");
  missing_ -= frame.left();
  position_ += frame.left();
  const bool diff = is_diff(partial_->header);
  Payload& payload = partial_->payload;
  PartEnds& ends = partial_->ends;
  for (; part_ < partial_->header.parts_size(); ++part_, offset_ = 0) {
    const std::size_t size = partial_->header.parts(part_);
    const std::size_t end = std::min(size, offset_ + frame.left());
    if (size > 0 && end == offset_) return;
    if (!diff || size > BytesPool::kSlabBytes) {
      if (offset_ == 0) payload.emplace_back(size);
      frame.copy(payload.back().data() + offset_, end - offset_);
      offset_ = end;
    }
    for (; offset_ < end; offset_ += payload.back().size()) {
      const Bytes piece = frame.share(end - offset_);
      payload.push_back(may_share ? piece : join_pieces({&piece, 1}));
    }
    if (const std::size_t first = ends.empty() ? 0 : ends.back();
        diff && payload.size() > first + kMostPieces) {
      payload[first] = join_pieces(Pieces(payload).subspan(first));
      payload.resize(first + 1);
    }
    if (offset_ < size) return;
    if (diff) ends.push_back(payload.size());
  }
}

}  // namespace rumor
