// The real Link and LinkRecovery, on a network in memory that the test breaks.

#include "runtime/resume/link_recovery.h"

#include "core/util/random.h"
#include "runtime/grpc/wire.h"
#include "tests/runtime/grpc/memory_stream.h"
#include "tests/support/fleet.h"

namespace rumor::test {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Resuming : public ::testing::Test {
 protected:
  static constexpr Seconds kTick{0.025};

  struct Host : RecordingOwner {
    Host(const std::string& own_name, Resuming& network)
        : RecordingOwner(own_name, "token"),
          recovery(
              links, settings, overhead, *this,
              [this, &network](const std::string& /*name*/) { return network.redial(*this); }, 4) {
      settings.resumes = true;
    }
    Link& link() { return links.rbegin()->second; }

    std::map<LinkId, Link> links;
    LinkRecovery recovery;
    bool can_dial = true;
    // How a dial to this host ends, if it does not get through.
    std::optional<StreamEnd::Kind> dial_fault;
  };

  struct Pipe {
    std::array<std::shared_ptr<MemoryStream>, 2> ends = {std::make_shared<MemoryStream>(),
                                                         std::make_shared<MemoryStream>()};
    std::optional<StreamEnd::Kind> closing;
    bool drops_all = false;
    double credit = 0;  // Bytes that may pass from the dialer to the listener.
  };

  Resuming() { open_link(); }

  void open_link() {
    const Pipe& pipe = pipes.emplace_back();
    const auto add = [this](Host& host, const std::shared_ptr<Stream>& stream,
                            const std::optional<std::string>& dialed) {
      ++last_id;
      host.links.try_emplace(last_id, last_id, StreamHandle(stream, [] {}), host.hello(), dialed,
                             host.settings, host.overhead, host, host.recovery);
    };
    add(dialer, pipe.ends[0], "peer0");
    add(listener, pipe.ends[1], std::nullopt);
    settle();
  }

  StreamHandle redial(const Host& from) {
    if (!from.can_dial) return {};
    Host& to = &from == &dialer ? listener : dialer;
    Pipe& pipe = pipes.emplace_back(Pipe{.closing = to.dial_fault, .drops_all = is_out});
    const std::size_t own = &from == &dialer ? 0 : 1;
    ++redials;
    if (!to.dial_fault && !is_out) to.recovery.accept({pipe.ends[1 - own], [] {}});
    return {pipe.ends[own], [] {}};
  }

  // Moves one frame in each direction of each pipe. Returns whether any has moved.
  bool move_frames() {
    std::size_t moved = 0;
    for (auto pipe = pipes.begin(); pipe != pipes.end();) {
      auto& [a, b] = pipe->ends;
      if (!pipe->drops_all && (pipe->closing || a->cancelled || b->cancelled)) {
        for (const auto& end : pipe->ends) {
          if (end->events.on_closed)
            end->events.on_closed(
                {pipe->closing.value_or(StreamEnd::Kind::kBroken), "it was reset"});
        }
        pipe = pipes.erase(pipe);
        continue;
      }
      if (!pipe->drops_all && !a->written.empty() &&
          (!uplink || pipe->credit > static_cast<double>(a->written.front().size()))) {
        pipe->credit -= static_cast<double>(a->written.front().size());
        moved += a->deliver_to(*b);
      }
      if (!pipe->drops_all && !b->cancelled) moved += b->deliver_to(*a);
      ++pipe;
    }
    return moved > 0;
  }

  void settle() {
    while (move_frames()) {
    }
  }

  void tick() {
    for (Pipe& pipe : pipes) pipe.credit = uplink ? pipe.credit + *uplink * kTick.count() : 0;
    for (Host* host : {&dialer, &listener}) {
      for (auto& [id, link] : host->links) link.tick(kTick);
      host->recovery.tick(kTick);
    }
  }

  void pass(double seconds) {
    for (Seconds passed{0}; passed.count() < seconds; passed += kTick) {
      tick();
      settle();
    }
  }

  void reset_streams() {
    for (Pipe& pipe : pipes) pipe.closing = StreamEnd::Kind::kBroken;
    move_frames();
  }

  // The streams from before or during an outage never carry anything again.
  void begin_outage() {
    is_out = true;
    for (Pipe& pipe : pipes) pipe.drops_all = true;
  }

  static Packet message(Random& random, const std::vector<std::size_t>& parts) {
    Packet packet = to_packet(Tensors{});
    packet.timed = random.below(2) == 0;
    for (const std::size_t size : parts) {
      for (std::byte& byte : packet.payload.emplace_back(size).as())
        byte = static_cast<std::byte>(random.next());
    }
    return packet;
  }

  static void expect_same(const std::vector<Packet>& got, const std::vector<Packet>& sent) {
    ASSERT_EQ(got.size(), sent.size());
    for (std::size_t i = 0; i < sent.size(); ++i) {
      ASSERT_EQ(got[i].payload.size(), sent[i].payload.size());
      for (std::size_t part = 0; part < sent[i].payload.size(); ++part)
        ASSERT_TRUE(text_of(got[i].payload[part].as()) == text_of(sent[i].payload[part].as()));
    }
  }

  void expect_unbroken() {
    for (const Host* host : {&dialer, &listener}) {
      EXPECT_THAT(host->ends, IsEmpty());
      EXPECT_EQ(host->opened, 1);
    }
  }

  std::list<Pipe> pipes;  // The dialer's end comes first.
  bool is_out = false;
  std::optional<double> uplink;  // The dialer's bytes per second.
  int redials = 0;
  LinkId last_id = 0;
  Random random{1};
  Host dialer{"peer1", *this};
  Host listener{"peer0", *this};
};

TEST_F(Resuming, EveryMessageArrivesOnceAndInOrderWhereverTheStreamBreaks) {
  std::array<std::vector<Packet>, 2> sent;
  for (int round = 0; round < 300; ++round) {
    for (const int side : {0, 1}) {
      std::vector<std::size_t> parts(random.below(4));
      for (std::size_t& size : parts)
        size = random.below(3) == 0 ? 0 : random.below(3) * 8192 + random.below(2);
      (side == 0 ? dialer : listener).link().send(sent[side].emplace_back(message(random, parts)));
    }
    // Some of these resets hit the handshake that should have mended the last one.
    for (const std::size_t frames : {random.below(12), random.below(7)}) {
      tick();
      for (std::size_t i = 0; i < frames; ++i) move_frames();
      reset_streams();
    }
    while (dialer.link().is_broken()) {
      ASSERT_THAT(dialer.ends, IsEmpty());
      tick();
      for (int i = 0; i < 6; ++i) move_frames();
    }
  }
  pass(1);
  expect_same(listener.packets, sent[0]);
  expect_same(dialer.packets, sent[1]);
  expect_unbroken();
  EXPECT_GT(dialer.link().reference().epoch(), 300);
}

TEST_F(Resuming, AnOutageWithinTheTimeoutCostsNoMessageAndALongerOneEndsTheLink) {
  begin_outage();
  const Packet packet = message(random, {100'000});
  listener.link().send(packet);
  pass(6.9);
  is_out = false;
  pass(20);
  expect_same(dialer.packets, {packet});
  expect_unbroken();

  begin_outage();
  pass(8.1);
  dialer.expect_one_end(LinkEnd::Kind::kSilent, "silent for 8 s");
  listener.expect_one_end(LinkEnd::Kind::kSilent, "silent for 8 s");
}

TEST_F(Resuming, ALinkThatSlowsDownMidwayGoesOnInSmallFrames) {
  const std::vector<Packet> sent = {message(random, {3'000'000}), message(random, {600'000})};
  dialer.link().send(sent[0]);
  settle();
  // A frame of the size that the link has reached would now take 13 s.
  uplink = 20'000;
  dialer.link().send(sent[1]);
  pass(40);
  expect_same(listener.packets, sent);
  expect_unbroken();
  EXPECT_EQ(dialer.link().reference().epoch(), 1);
}

TEST_F(Resuming, AHealthyLinkNeverDials) {
  pass(60);
  EXPECT_EQ(redials, 0);
}

TEST_F(Resuming, BothEndsGiveUpAtOnceOnAProcessThatIsGone) {
  dialer.dial_fault = listener.dial_fault = StreamEnd::Kind::kGone;
  reset_streams();
  pass(kTick.count());
  dialer.expect_one_end(LinkEnd::Kind::kLost, "it was reset");
  listener.expect_one_end(LinkEnd::Kind::kLost, "it was reset");
}

TEST_F(Resuming, AForwardedPortThatKeepsHangingUpCountsAsGone) {
  dialer.dial_fault = listener.dial_fault = StreamEnd::Kind::kBroken;
  reset_streams();
  pass(0.1);
  dialer.expect_one_end(LinkEnd::Kind::kLost, "it was reset");
}

TEST_F(Resuming, APeerThatCannotBeReachedHasTheWholeTimeout) {
  dialer.dial_fault = listener.dial_fault = StreamEnd::Kind::kUnreachable;
  reset_streams();
  pass(7);
  dialer.dial_fault = listener.dial_fault = std::nullopt;
  pass(20);
  expect_unbroken();
}

TEST_F(Resuming, AListenerThatCannotDialBackWaitsOnlyBriefly) {
  listener.can_dial = false;
  reset_streams();
  pass(1);
  expect_unbroken();
  dialer.can_dial = false;
  reset_streams();
  pass(2.5);
  listener.expect_one_end(LinkEnd::Kind::kLost, "it was reset");
}

TEST_F(Resuming, AResetThatOnlyTheListenerSeesIsMendedAtOnce) {
  pipes.front().drops_all = true;
  pipes.front().ends[1]->events.on_closed({});
  dialer.link().send(to_packet(Halt{3}));
  pass(0.1);
  EXPECT_EQ(listener.packets.size(), 1);
  expect_unbroken();
}

TEST_F(Resuming, ALinkThatOneEndHasCancelledEndsAtTheOther) {
  for (Host* host : {&dialer, &listener}) {
    Host& other = host == &dialer ? listener : dialer;
    host->link().cancel();
    pass(0.1);
    other.expect_one_end(LinkEnd::Kind::kLost, "it was reset");
    open_link();
  }
}

TEST_F(Resuming, OnlyTheSamePeerWithTheTokenCanTakeALinkOver) {
  listener.can_dial = false;
  for (std::string* wrong : {&dialer.settings.identity.token, &dialer.name}) {
    const std::string right = std::exchange(*wrong, "peer7");
    dialer.ends.clear();
    reset_streams();
    pass(0.1);
    dialer.expect_one_end(LinkEnd::Kind::kLost, "it was reset");
    EXPECT_TRUE(listener.link().is_broken());
    *wrong = right;
    open_link();
  }
}

TEST_F(Resuming, ANewLinkEndsTheBrokenOneOnlyAfterItsProof) {
  dialer.can_dial = listener.can_dial = false;
  reset_streams();
  dialer.settings.identity.token = "guess";
  open_link();
  EXPECT_TRUE(listener.links.begin()->second.is_broken());
  dialer.settings.identity.token = "token";
  open_link();
  EXPECT_TRUE(listener.links.begin()->second.is_over());
  EXPECT_EQ(listener.opened, 2);
}

TEST_F(Resuming, ALeaveSurvivesAResetAndThenNobodyDials) {
  dialer.link().send(to_packet(Halt{3}));
  dialer.link().send(to_packet(Leave{}));
  reset_streams();
  EXPECT_TRUE(dialer.link().is_parting());
  pass(0.1);
  const int before = redials;
  pass(20);
  EXPECT_EQ(listener.packets.size(), 2);
  EXPECT_TRUE(dialer.link().is_over() && listener.link().is_over());
  EXPECT_EQ(redials, before);
  expect_unbroken();
}

TEST_F(Resuming, AMessageIsFreedOnceItIsAcknowledged) {
  std::weak_ptr<std::byte> watched;
  {
    const auto memory = std::make_shared<std::byte>();
    watched = memory;
    dialer.link().send(to_packet(Tensors{.payload = {Bytes(memory, 1)}}));
  }
  settle();
  EXPECT_FALSE(watched.expired());
  pass(1.1);
  EXPECT_TRUE(watched.expired());
}

TEST(RetainingWriter, StopsAtItsWindowAndRefusesAnImpossibleAcknowledgement) {
  FrameWriter writer(true);
  writer.push(to_packet(Tensors{.payload = Payload(100, zeroed_floats(kFramePayloadBytes / 4))}));
  std::size_t frames = 0;
  for (; !writer.is_window_full(); ++frames) writer.next();
  EXPECT_EQ(frames * kFramePayloadBytes, FrameWriter::kWindowBytes);
  writer.acknowledge(kFramePayloadBytes);
  EXPECT_FALSE(writer.is_window_full());
  for (const std::uint64_t position : {std::uint64_t{5}, 2 * FrameWriter::kWindowBytes})
    EXPECT_THAT(message_of<BadFrame>([&] { writer.acknowledge(position); }), HasSubstr("was due"));
}

}  // namespace
}  // namespace rumor::test
