#include "runtime/grpc/wire.h"

#include <gmock/gmock.h>

#include "core/util/random.h"
#include "runtime/grpc/handshake.h"
#include "tests/support/fleet.h"

namespace rumor::test {
namespace {

using ::testing::HasSubstr;

std::string joined(const Payload& payload) {
  std::string text;
  for (const Bytes& part : payload) text.append(part.as<char>().begin(), part.as<char>().end());
  return text;
}

Bytes noise(std::size_t size) {
  Bytes bytes(size);
  Random random(size);
  for (std::byte& byte : bytes.as()) byte = static_cast<std::byte>(random.next());
  return bytes;
}

std::vector<std::string> frames_of(Packet packet) {
  FrameWriter writer;
  writer.push(std::move(packet));
  std::vector<std::string> frames;
  while (!writer.empty()) frames.push_back(joined(writer.next()));
  return frames;
}

// Hands a frame over in pieces of `step` bytes.
std::optional<Packet> feed(FrameReader& reader, const std::string& frame, std::size_t step = 1000) {
  Payload pieces;
  for (std::size_t at = 0; at < frame.size(); at += step) {
    pieces.push_back(to_bytes(std::string_view(frame).substr(at, step)));
  }
  return reader.read(pieces);
}

TEST(Framing, PartsOfAnySizeArriveWhole) {
  const Payload sent = {noise(0), noise(5),      noise(2 * kFramePayloadBytes),
                        noise(0), noise(70'000), noise(0)};
  const auto frames =
      frames_of(to_packet(Publication{7, 2, 6, 3, Publication::Kind::kDiff, 99, sent}));
  ASSERT_EQ(frames.size(), 3);
  for (const std::size_t step : {3, 1000, 1'000'000}) {
    FrameReader reader;
    reader.allow({sent.size(), total_size(sent)});
    EXPECT_FALSE(feed(reader, frames[0], step));
    EXPECT_FALSE(feed(reader, frames[1], step));
    const auto got = std::get<Publication>(to_message(feed(reader, frames[2], step).value()));
    EXPECT_EQ(std::tuple(got.round, got.collectives, got.degree, got.checksum),
              std::tuple(7, 2, 3, 99));
    ASSERT_EQ(got.ends.size(), sent.size());
    for (std::size_t i = 0; i < sent.size(); ++i)
      EXPECT_EQ(joined({join_pieces(pieces_of(got.payload, got.ends, i))}), joined({sent[i]}));
  }
}

TEST(Framing, ADiffStaysInTheMemoryThatItCameIn) {
  const Bytes frame = to_bytes(frames_of(to_packet(Publication{.payload = {noise(9000)}}))[0]);
  FrameReader reader;
  reader.allow({1, 9000});
  const Payload got = reader.read({&frame, 1}).value().payload;
  EXPECT_EQ(got.at(0).data() + 9000, frame.data() + frame.size());
}

TEST(Framing, AFrameIsTheSchemasFrame) {
  wire::Frame frame;
  ASSERT_TRUE(frame.ParseFromString(frames_of(to_packet(TensorsRequest{false, {noise(300)}}))[0]));
  EXPECT_EQ(frame.payload(), joined({noise(300)}));
  const std::string covered = frame.header() + frame.payload();
  EXPECT_EQ(frame.checksum(), checksum(std::as_bytes(std::span(covered))));
}

TEST(Framing, EveryFlippedBitAndEveryCutIsRefused) {
  const std::string frame =
      frames_of(to_packet(PartialMean{{4, 5}, 2, PayloadKind::kTensors, {noise(20)}}))[0];
  const auto read = [](const std::string& bytes) {
    FrameReader reader;
    reader.allow({1, 20});
    feed(reader, bytes, 7);
  };
  read(frame);
  for (std::size_t bit = 0; bit < 8 * frame.size(); ++bit) {
    std::string damaged = frame;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    ASSERT_THROW(read(damaged), BadFrame) << "bit " << bit;
    ASSERT_THROW(read(frame.substr(0, bit / 8)), BadFrame);
  }
}

TEST(Framing, AMissingFrameIsAGap) {
  const auto frames = frames_of(to_packet(Tensors{.payload = {noise(3 * kFramePayloadBytes)}}));
  FrameReader reader;
  reader.allow({1, SIZE_MAX});
  feed(reader, frames[0]);
  EXPECT_EQ(message_of<BadFrame>([&] { feed(reader, frames[2]); }), "frame 2 where 1 was due");
}

TEST(Framing, ALengthPastTheLimitAllocatesNothing) {
  for (const std::vector<std::uint64_t>& parts :
       {std::vector<std::uint64_t>{UINT64_MAX}, {60, 60}, {1, UINT64_MAX}, {0, 0, 0}}) {
    Packet packet = to_packet(Tensors{});
    packet.header.mutable_parts()->Add(parts.begin(), parts.end());
    FrameReader reader;
    reader.allow({2, 100});
    EXPECT_THAT(message_of<BadFrame>([&] { feed(reader, frames_of(packet)[0]); }),
                HasSubstr("larger"));
  }
}

class HandshakeTest : public ::testing::Test {
 protected:
  static Identity identity(const Topology& topology = make_topology("ring", 3, "")) {
    return {"secret", RunFingerprint(topology, ValidatedOptions({}), Layout({}))};
  }

  // Returns "" if both ends accept, and keeps what the dialer sent.
  std::string shake(const std::string& reached = "peer0",
                    const std::optional<std::string>& certified = {}) {
    Handshake dialing(dialer, {"peer1"}, "peer0");
    Handshake listening(listener, {reached}, std::nullopt);
    try {
      for (int turn = 0; turn < 3; ++turn) {
        for (const Packet& packet : dialing.take_outgoing())
          listening.receive(dialed.emplace_back(packet), certified);
        for (const Packet& packet : listening.take_outgoing()) dialing.receive(packet);
      }
    } catch (const Refusal& refusal) {
      return refusal.reason;
    }
    return dialing.done() && listening.done() ? "" : "unfinished";
  }

  Identity listener = identity();
  Identity dialer = identity();
  std::vector<Packet> dialed;
};

TEST_F(HandshakeTest, TheTokenIsProvedButNeverSent) {
  ASSERT_EQ(shake(), "");
  for (const Packet& packet : dialed) EXPECT_THAT(frames_of(packet)[0], Not(HasSubstr("secret")));
}

TEST_F(HandshakeTest, ARecordedProofIsWorthless) {
  ASSERT_EQ(shake(), "");
  Handshake listening(listener, {"peer0"}, std::nullopt);
  listening.receive(dialed[0]);
  listening.take_outgoing();
  EXPECT_THROW(listening.receive(dialed[1]), Refusal);
  EXPECT_TRUE(listening.take_outgoing().empty());
}

TEST_F(HandshakeTest, TermsCannotComeBeforeTheProof) {
  ASSERT_EQ(shake(), "");
  Handshake listening(listener, {"peer0"}, std::nullopt);
  listening.receive(dialed[0]);
  EXPECT_THROW(listening.receive(dialed[2]), BadFrame);
}

TEST_F(HandshakeTest, AnotherVersionIsRefused) {
  Packet hello;
  hello.header.mutable_hello()->set_version(kProtocolVersion + 1);
  EXPECT_THROW(Handshake(listener, {"peer0"}, std::nullopt).receive(hello), Refusal);
}

TEST_F(HandshakeTest, AnotherGraphRunOrListenerIsNamed) {
  Topology other = make_topology("{edges: [[0, 1], [1, 2]]}", 3, "");
  dialer = identity(other);
  EXPECT_THAT(shake(), HasSubstr("differ in their graph"));
  other.run = "monday";
  dialer = identity(other);
  EXPECT_THAT(shake(), HasSubstr("differ in their run"));
  EXPECT_THAT(shake("peer2"), HasSubstr("dialed the address of \"peer0\" and reached \"peer2\""));
}

TEST_F(HandshakeTest, APeerCannotGoByAnothersCertificate) {
  EXPECT_EQ(shake("peer0", "peer1"), "");
  EXPECT_THAT(shake("peer0", "peer2"), HasSubstr("\"peer1\" has the certificate of \"peer2\""));
}

}  // namespace
}  // namespace rumor::test
