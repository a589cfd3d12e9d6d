#include "runtime/framing.h"

#include <algorithm>
#include <utility>

#include "core/text.h"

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

}  // namespace

void FrameWriter::clear() {
  queue_.clear();
  begun_ = false;
  part_ = offset_ = 0;
}

Payload FrameWriter::next(std::size_t limit, std::size_t wanted) {
  Packet& packet = queue_.front();
  wire::Header header;
  if (std::exchange(begun_, true)) {
    header.mutable_more();
  } else {
    header = std::move(packet.header);
    if (packet.timed) limit = 0;
    for (const Bytes& part : packet.payload) header.add_parts(part.size());
  }
  header.set_sequence(sequence_++);
  header.set_frame_bytes(wanted);
  const std::string head = header.SerializeAsString();
  checksum_.add(bytes_of(head));

  Payload frame(1);
  std::size_t size = 0;
  for (; part_ < packet.payload.size(); ++part_, offset_ = 0) {
    Bytes& part = packet.payload[part_];
    const std::size_t count = std::min(part.size() - offset_, limit - size);
    if (count > 0) {
      frame.push_back(part.slice(offset_, count));
      checksum_.add(frame.back().as());
    }
    size += count;
    offset_ += count;
    if (offset_ < part.size()) break;
    part = {};
  }
  if (part_ == packet.payload.size()) {
    queue_.pop_front();
    begun_ = false;
    part_ = 0;
  }

  std::string framing(1, kHeaderTag);
  append_varint(framing, head.size());
  framing += head + kChecksumTag;
  const std::uint64_t sum = checksum_.finish();
  framing.append(reinterpret_cast<const char*>(&sum), sizeof sum);
  framing += kPayloadTag;
  append_varint(framing, size);
  frame[0] = Bytes(framing.size());
  std::ranges::copy(bytes_of(framing), frame[0].data());
  return frame;
}

class FrameReader::Cursor {
 public:
  explicit Cursor(Pieces pieces) : pieces_(pieces) {
    for (const auto& piece : pieces) left_ += piece.size();
  }

  std::size_t left() const { return left_; }

  // Calls `use` on the pieces of the next `count` bytes.
  template <typename Use>
  void consume(std::size_t count, const Use& use) {
    if (count > left_) throw BadFrame("a frame that is cut short");
    left_ -= count;
    while (count > 0) {
      const auto piece = pieces_.front().subspan(offset_);
      const std::size_t size = std::min(count, piece.size());
      use(piece.first(size));
      count -= size;
      offset_ += size;
      if (size == piece.size()) {
        pieces_ = pieces_.subspan(1);
        offset_ = 0;
      }
    }
  }

  void copy(void* to, std::size_t count) {
    auto* out = static_cast<std::byte*>(to);
    consume(count, [&](auto piece) { out = std::ranges::copy(piece, out).out; });
  }

  template <typename T>
  T read() {
    T value{};
    copy(&value, sizeof value);
    return value;
  }

  void expect(char tag) {
    if (read<char>() != tag) throw BadFrame("a frame with its fields out of order");
  }

  std::size_t read_length() {
    std::size_t length = 0;
    for (int shift = 0; shift < 35; shift += 7) {
      const auto byte = read<std::uint8_t>();
      length |= std::size_t{byte & 0x7fU} << shift;
      if (byte < 0x80 && length <= left_) return length;
      if (byte < 0x80) break;
    }
    throw BadFrame("a frame with a wrong length");
  }

 private:
  Pieces pieces_;
  std::size_t offset_ = 0;
  std::size_t left_ = 0;
};

std::optional<Packet> FrameReader::read(Pieces frame) {
  Cursor cursor(frame);
  const std::size_t frame_bytes = cursor.left();
  cursor.expect(kHeaderTag);
  std::string head(cursor.read_length(), '\0');
  cursor.copy(head.data(), head.size());
  cursor.expect(kChecksumTag);
  const auto sum = cursor.read<std::uint64_t>();
  cursor.expect(kPayloadTag);
  const std::size_t size = cursor.read_length();
  if (size != cursor.left()) throw BadFrame("a frame with a wrong length");
  overhead_ += frame_bytes - size;

  checksum_.add(bytes_of(head));
  Cursor(cursor).consume(size, [this](auto piece) { checksum_.add(piece); });
  if (checksum_.finish() != sum) throw BadFrame("a frame that fails its checksum");

  wire::Header header;
  if (!header.ParseFromString(head)) throw BadFrame("a frame with a malformed header");
  if (header.sequence() != sequence_) {
    throw BadFrame(cat("frame ", header.sequence(), " where ", sequence_, " was due"));
  }
  ++sequence_;
  wanted_ = std::clamp<std::size_t>(header.frame_bytes(), kLeastFrameBytes, kFramePayloadBytes);

  if (header.has_abort()) return Packet{std::move(header)};
  if (header.has_more() != partial_.has_value()) throw BadFrame("a message's frames out of order");
  if (!partial_) begin(std::move(header));
  fill(cursor);
  if (missing_ > 0) return std::nullopt;
  partial_->seconds = Seconds(std::chrono::steady_clock::now() - begun_at_).count();
  return std::exchange(partial_, std::nullopt);
}

void FrameReader::begin(wire::Header header) {
  begun_at_ = std::chrono::steady_clock::now();
  missing_ = part_ = offset_ = 0;
  for (const std::uint64_t size : header.parts()) {
    if (size > limits_.bytes - missing_ || ++part_ > limits_.parts) {
      throw BadFrame("a message that is larger than any that this model needs");
    }
    missing_ += size;
  }
  part_ = 0;
  // Only diffs come again and again. The pool would keep the memory of other messages for nothing.
  const bool pooled =
      header.has_publication() && header.publication().kind() == wire::Publication::DIFF;
  Payload payload;
  for (const std::uint64_t size : header.parts()) {
    payload.push_back(pooled ? pool_.take(size) : Bytes(size));
  }
  partial_ = Packet{std::move(header), std::move(payload)};
}

void FrameReader::fill(Cursor& cursor) {
  if (cursor.left() > missing_) throw BadFrame("more payload than it announced");
  missing_ -= cursor.left();
  while (cursor.left() > 0) {
    const Bytes& part = partial_->payload[part_];
    const std::size_t count = std::min(part.size() - offset_, cursor.left());
    cursor.copy(part.data() + offset_, count);
    offset_ += count;
    if (offset_ == part.size()) {
      ++part_;
      offset_ = 0;
    }
  }
}

}  // namespace rumor
