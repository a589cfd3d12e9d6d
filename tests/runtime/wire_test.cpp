#include "runtime/wire.h"

#include <gmock/gmock.h>

#include "core/random.h"
#include "runtime/handshake.h"
#include "tests/support/fleet.h"

namespace rumor::test {
namespace {

using ::testing::HasSubstr;

std::string text_of(const Payload& payload) {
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
  while (!writer.empty()) frames.push_back(text_of(writer.next()));
  return frames;
}

// Hands a frame over in pieces of `step` bytes.
std::optional<Packet> feed(FrameReader& reader, const std::string& frame, std::size_t step = 1000) {
  std::vector<std::span<const std::byte>> pieces;
  for (std::size_t at = 0; at < frame.size(); at += step) {
    pieces.push_back(
        std::as_bytes(std::span(frame)).subspan(at, std::min(step, frame.size() - at)));
  }
  return reader.read(pieces);
}

TEST(Framing, PartsOfAnySizeArriveWhole) {
  const Payload sent = {noise(0), noise(5),      noise(2 * kFramePayloadBytes),
                        noise(0), noise(70'000), noise(0)};
  const auto frames = frames_of(to_packet(Publication{7, 2, 3, false, 99, sent}));
  ASSERT_EQ(frames.size(), 3);
  for (const std::size_t step : {3, 1000, 1'000'000}) {
    FrameReader reader;
    reader.allow({sent.size(), total_size(sent)});
    EXPECT_FALSE(feed(reader, frames[0], step));
    EXPECT_FALSE(feed(reader, frames[1], step));
    const auto got = std::get<Publication>(to_message(feed(reader, frames[2], step).value()));
    EXPECT_EQ(std::tuple(got.round, got.collectives, got.degree, got.audit),
              std::tuple(7, 2, 3, 99));
    ASSERT_EQ(got.payload.size(), sent.size());
    for (std::size_t i = 0; i < sent.size(); ++i)
      EXPECT_EQ(text_of({got.payload[i]}), text_of({sent[i]}));
  }
}

TEST(Framing, AFrameIsTheSchemasFrame) {
  wire::Frame frame;
  ASSERT_TRUE(frame.ParseFromString(frames_of(to_packet(Digests{{noise(300)}}))[0]));
  EXPECT_EQ(frame.payload(), text_of({noise(300)}));
  const std::string covered = frame.header() + frame.payload();
  EXPECT_EQ(frame.checksum(), checksum(std::as_bytes(std::span(covered))));
}

TEST(Framing, EveryFlippedBitAndEveryCutIsRefused) {
  const std::string frame = frames_of(to_packet(FinalMean{4, {noise(20)}}))[0];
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
  const auto frames = frames_of(to_packet(Tensors{{noise(3 * kFramePayloadBytes)}}));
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
  static Identity identity(Rank rank) {
    return {{make_topology("ring", 3, ""), rank, "secret"}, Rules({}), Layout({})};
  }

  // Returns "" if both ends accept, and keeps what the dialer sent.
  std::string shake() {
    Handshake dialing(dialer, "peer0");
    Handshake listening(listener, std::nullopt);
    try {
      for (int turn = 0; turn < 3; ++turn) {
        for (const Packet& packet : dialing.take_outgoing())
          listening.receive(dialed.emplace_back(packet));
        for (const Packet& packet : listening.take_outgoing()) dialing.receive(packet);
      }
    } catch (const Refusal& refusal) {
      return refusal.reason;
    }
    return dialing.done() && listening.done() ? "" : "unfinished";
  }

  Identity listener = identity(0);
  Identity dialer = identity(1);
  std::vector<Packet> dialed;
};

TEST_F(HandshakeTest, TheTokenIsProvedButNeverSent) {
  ASSERT_EQ(shake(), "");
  for (const Packet& packet : dialed) EXPECT_THAT(frames_of(packet)[0], Not(HasSubstr("secret")));
}

TEST_F(HandshakeTest, ARecordedProofIsWorthless) {
  ASSERT_EQ(shake(), "");
  Handshake listening(listener, std::nullopt);
  listening.receive(dialed[0]);
  listening.take_outgoing();
  EXPECT_THROW(listening.receive(dialed[1]), Refusal);
  EXPECT_TRUE(listening.take_outgoing().empty());
}

TEST_F(HandshakeTest, TermsCannotComeBeforeTheProof) {
  ASSERT_EQ(shake(), "");
  Handshake listening(listener, std::nullopt);
  listening.receive(dialed[0]);
  EXPECT_THROW(listening.receive(dialed[2]), BadFrame);
}

TEST_F(HandshakeTest, AnotherVersionIsRefused) {
  Packet hello;
  hello.header.mutable_hello()->set_version(kProtocolVersion + 1);
  EXPECT_THROW(Handshake(listener, std::nullopt).receive(hello), Refusal);
}

TEST_F(HandshakeTest, AnotherGraphRunOrListenerIsNamed) {
  Placement other = {make_topology("{edges: [[0, 1], [1, 2]]}", 3, ""), 1, "secret"};
  dialer = {other, Rules({}), Layout({})};
  EXPECT_THAT(shake(), HasSubstr("differ in their graph"));
  other.topology.run = "monday";
  dialer = {other, Rules({}), Layout({})};
  EXPECT_THAT(shake(), HasSubstr("differ in their run"));
  listener = identity(2);
  EXPECT_THAT(shake(), HasSubstr("dialed the address of \"peer0\" and reached \"peer2\""));
}

}  // namespace
}  // namespace rumor::test
