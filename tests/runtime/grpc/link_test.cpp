// The real Link, on streams in memory and with a clock that the test moves.

#include "runtime/grpc/wire.h"
#include "tests/runtime/grpc/memory_stream.h"

namespace rumor::test {
namespace {

using ::testing::IsEmpty;

// One end of a link that does not resume.
struct RecordingEnd final : RecordingOwner, BrokenLinks {
  RecordingEnd(const std::string& own_name, const std::string& token,
               const std::optional<std::string>& dialed)
      : RecordingOwner(own_name, token),
        link(1, {stream, [] {}}, hello(), dialed, settings, overhead, *this, *this) {}

  bool has_one_to(const std::string& /*name*/) const override { return false; }
  void give_up_on(const std::string& /*name*/) override {}
  std::size_t deliver_to(RecordingEnd& other) const { return stream->deliver_to(*other.stream); }

  std::shared_ptr<MemoryStream> stream = std::make_shared<MemoryStream>();
  Link link;
};

void exchange(RecordingEnd& a, RecordingEnd& b) {
  while (a.deliver_to(b) + b.deliver_to(a) > 0) {
  }
}

class RealLink : public ::testing::Test {
 protected:
  void open() {
    exchange(dialer, listener);
    ASSERT_TRUE(dialer.opened == 1 && listener.opened == 1);
  }

  RecordingEnd dialer{"peer1", "token", "peer0"};
  RecordingEnd listener{"peer0", "token", std::nullopt};
};

TEST_F(RealLink, CarriesALongMessageWholeInFramesThatGrow) {
  open();
  const Bytes flat = zeroed_floats(300'000);
  flat.as<float>().back() = 7;
  dialer.link.send(to_packet(Tensors{.payload = {flat}}));
  std::vector<std::size_t> sizes;
  while (const std::size_t size = dialer.deliver_to(listener)) {
    sizes.push_back(size);
    listener.deliver_to(dialer);
  }
  EXPECT_NEAR(static_cast<double>(sizes.front()), kLeastFrameBytes, 100);
  EXPECT_NEAR(static_cast<double>(std::ranges::max(sizes)), BytesPool::kSlabBytes, 100);
  ASSERT_EQ(listener.packets.size(), 1);
  EXPECT_EQ(text_of(listener.packets[0].payload.at(0).as()), text_of(flat.as()));
  EXPECT_EQ(dialer.overhead.sent, listener.overhead.received);
}

TEST_F(RealLink, HeartbeatsKeepAnIdleLinkOpenAndSilenceEndsIt) {
  open();
  for (int second = 0; second < 30; ++second) {
    for (RecordingEnd* end : {&dialer, &listener}) end->link.tick(Seconds(1));
    exchange(dialer, listener);
  }
  dialer.link.tick(Seconds(7.9));
  EXPECT_THAT(dialer.ends, IsEmpty());
  EXPECT_THAT(dialer.packets, IsEmpty());
  dialer.link.tick(Seconds(0.2));
  dialer.expect_one_end(LinkEnd::Kind::kSilent, "silent for 8 s");
  EXPECT_TRUE(dialer.stream->cancelled);
}

TEST_F(RealLink, AGreetingWithoutAProofDoesNotPutOffTheTimeout) {
  listener.link.tick(Seconds(7));
  dialer.deliver_to(listener);
  listener.link.tick(Seconds(1));
  listener.expect_one_end(LinkEnd::Kind::kSilent, "silent");
}

TEST_F(RealLink, AProofPutsOffTheTimeout) {
  dialer.deliver_to(listener);
  listener.deliver_to(dialer);
  listener.link.tick(Seconds(7));
  dialer.deliver_to(listener);
  listener.link.tick(Seconds(7));
  open();
}

TEST_F(RealLink, TheEndThatLeavesWaitsAndTheOtherCancels) {
  open();
  dialer.link.send(to_packet(Halt{3}));
  dialer.link.send(to_packet(Leave{}));
  exchange(dialer, listener);
  EXPECT_TRUE(dialer.link.is_parting());
  EXPECT_FALSE(dialer.stream->cancelled);
  EXPECT_TRUE(listener.stream->cancelled);
  listener.stream->events.on_closed({});
  EXPECT_EQ(listener.packets.size(), 2);
  EXPECT_THAT(listener.ends, IsEmpty());
  EXPECT_TRUE(listener.link.is_over());
}

TEST_F(RealLink, ACorruptFrameEndsTheLinkOnceAndDeliversNothing) {
  open();
  dialer.link.send(to_packet(Tensors{.payload = {zeroed_floats(10)}}));
  dialer.link.send(to_packet(Halt{3}));
  dialer.stream->written.front().as().back() ^= std::byte{1};
  exchange(dialer, listener);
  listener.stream->events.on_closed({});
  EXPECT_THAT(listener.packets, IsEmpty());
  listener.expect_one_end(LinkEnd::Kind::kLost, "fails its checksum");
}

TEST_F(RealLink, AWrongTokenIsExplainedToBothEnds) {
  RecordingEnd stranger("peer1", "guess", "peer0");
  exchange(stranger, listener);
  listener.expect_one_end(LinkEnd::Kind::kStranger, "wrong token");
  stranger.expect_one_end(LinkEnd::Kind::kRefused, "wrong token");
  EXPECT_TRUE(listener.link.is_parting());
  EXPECT_EQ(listener.opened + stranger.opened, 0);
}

TEST_F(RealLink, AnObjectionDeclinesTheLinkForNow) {
  listener.objects = "the run is stopping";
  exchange(dialer, listener);
  dialer.expect_one_end(LinkEnd::Kind::kDeclined, "the run is stopping");
  EXPECT_FALSE(listener.link.is_parting());
}

}  // namespace
}  // namespace rumor::test
