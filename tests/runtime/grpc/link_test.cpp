// The real Link, on streams in memory and with a clock that the test moves.

#include "runtime/grpc/link.h"

#include <gmock/gmock.h>

#include <deque>

#include "runtime/grpc/wire.h"

namespace rumor::test {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct MemoryStream final : Stream {
  void start(Events given) override { events = std::move(given); }
  void write(const Payload& frame) override { written.push_back(join_pieces(frame)); }
  void cancel() override { cancelled = true; }
  std::optional<std::string> certified_name() const override { return std::nullopt; }

  Events events;
  std::deque<Bytes> written;
  bool cancelled = false;
};

// One end of a link, which records what the link tells its owner.
struct RecordingEnd final : LinkOwner {
  RecordingEnd(const std::string& name, const std::string& token,
               const std::optional<std::string>& dialed)
      : settings{
            {token, RunFingerprint(make_topology("ring", 2, ""), ValidatedOptions({}), Layout({}))},
            std::nullopt,
            kListLimits,
            Seconds(10)},
        link(1, stream, {name}, dialed, settings, overhead, *this, [this] { is_closed = true; }) {}

  Hello hello() override { return {}; }
  std::optional<std::string> objection(LinkId /*link*/, const Hello& /*hello*/) override {
    return objects;
  }
  void on_open(LinkId /*link*/, const Hello& /*hello*/, bool /*dialed*/) override {
    is_open = true;
  }
  void on_packet(LinkId /*link*/, Packet packet, bool /*admin_client*/) override {
    packets.push_back(std::move(packet));
  }
  void on_end(LinkId /*link*/, const std::string& /*name*/, const LinkEnd& end) override {
    ends.push_back(end);
  }
  void on_tick(Seconds /*elapsed*/) override {}
  void on_error(const std::string& /*error*/) override {}

  // Delivers this end's next frame, and returns its size. Returns 0 if there is none.
  std::size_t deliver_to(RecordingEnd& other) const {
    if (stream->written.empty()) return 0;
    const Bytes frame = stream->written.front();
    stream->written.pop_front();
    other.stream->events.on_frame({&frame, 1});
    stream->events.on_written();
    return frame.size();
  }

  void expect_one_end(LinkEnd::Kind kind, const std::string& text) const {
    ASSERT_EQ(ends.size(), 1);
    EXPECT_EQ(ends[0].kind, kind);
    EXPECT_THAT(ends[0].text, HasSubstr(text));
  }

  std::optional<std::string> objects;
  bool is_open = false;
  bool is_closed = false;
  std::vector<Packet> packets;
  std::vector<LinkEnd> ends;
  std::shared_ptr<MemoryStream> stream = std::make_shared<MemoryStream>();
  LinkSettings settings;
  Overhead overhead;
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
    ASSERT_TRUE(dialer.is_open && listener.is_open);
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

TEST_F(RealLink, TheEndThatLeavesWaitsAndTheOtherCancels) {
  open();
  dialer.link.send(to_packet(Halt{3}));
  dialer.link.send(to_packet(Leave{}));
  exchange(dialer, listener);
  EXPECT_TRUE(dialer.link.is_parting());
  EXPECT_FALSE(dialer.stream->cancelled);
  EXPECT_TRUE(listener.stream->cancelled);
  listener.stream->events.on_closed("the connection closed");
  EXPECT_EQ(listener.packets.size(), 2);
  EXPECT_THAT(listener.ends, IsEmpty());
  EXPECT_TRUE(listener.is_closed);
}

TEST_F(RealLink, ACorruptFrameEndsTheLinkOnceAndDeliversNothing) {
  open();
  dialer.link.send(to_packet(Tensors{.payload = {zeroed_floats(10)}}));
  dialer.link.send(to_packet(Halt{3}));
  dialer.stream->written.front().as().back() ^= std::byte{1};
  exchange(dialer, listener);
  listener.stream->events.on_closed("the connection closed");
  EXPECT_THAT(listener.packets, IsEmpty());
  listener.expect_one_end(LinkEnd::Kind::kLost, "fails its checksum");
}

TEST_F(RealLink, AWrongTokenIsExplainedToBothEnds) {
  RecordingEnd stranger("peer1", "guess", "peer0");
  exchange(stranger, listener);
  listener.expect_one_end(LinkEnd::Kind::kStranger, "wrong token");
  stranger.expect_one_end(LinkEnd::Kind::kRefused, "wrong token");
  EXPECT_TRUE(listener.link.is_parting());
  EXPECT_FALSE(listener.is_open || stranger.is_open);
}

TEST_F(RealLink, AnObjectionDeclinesTheLinkForNow) {
  listener.objects = "the run is stopping";
  exchange(dialer, listener);
  dialer.expect_one_end(LinkEnd::Kind::kDeclined, "the run is stopping");
  EXPECT_FALSE(listener.link.is_parting());
}

}  // namespace
}  // namespace rumor::test
