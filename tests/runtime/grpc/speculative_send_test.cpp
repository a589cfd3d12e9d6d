#include "runtime/grpc/speculative_send.h"

#include <gmock/gmock.h>

#include "runtime/grpc/wire.h"
#include "runtime/sim/sim_network.h"
#include "tests/support/fleet.h"

namespace rumor::test {
namespace {

std::string text_of_parts(const Payload& parts) {
  return std::string(text_of(join_pieces(parts).as()));
}

// Peer 0 of a ring waits for a round that its neighbours publish only afterwards.
void expect_to_foresee(const Options& options, DType dtype) {
  Fleet fleet(3, 9000, dtype);
  Fleet unforeseen = fleet;
  for (Fleet* peers : {&fleet, &unforeseen}) {
    SimNetwork network(peers->views(), make_topology("ring", 3, ""), ValidatedOptions(options), 0);
    network.settle();
    std::map<std::size_t, Publication> last;
    network.links().set_filter([&](std::size_t from, std::size_t /*to*/, Message& message) {
      if (const auto* it = std::get_if<Publication>(&message)) last[from] = *it;
      return true;
    });
    std::uint64_t seed = 0;
    const auto step = [&](const std::vector<Rank>& ranks) {
      for (const Rank rank : ranks) {
        peers->peers[rank].nudge(++seed);
        network.begin(rank, StepRequest{});
      }
    };
    for (const Rank rank : {0, 1, 2, 0, 1, 2, 0, 0}) {
      step({rank});
      network.settle();
    }
    Engine& engine = network.engine(0);
    RoundTask task = engine.node().rounds().predict_diff().value();
    step({1, 2});
    while (last[1].round < 3 || last[2].round < 3) ASSERT_TRUE(network.advance());
    ASSERT_EQ(last[0].round, 3);
    for (NeighbourRound& input : task.inputs) input.backlog = {last[input.neighbour]};
    if (options.interval.text() != "1") task.inputs.clear();
    const Payload head = peers == &fleet ? engine.executor().predict_diff(task) : Payload();
    network.settle();
    if (peers == &fleet) {
      EXPECT_EQ(text_of_parts(head), text_of_parts(last[0].payload));
    }
  }
  EXPECT_EQ(fleet.get(), unforeseen.get());
}

TEST(HeadStart, APeerForeseesItsDiffAndChangesNothing) {
  expect_to_foresee({.threads = 1}, DType::kFloat32);
  expect_to_foresee({.codec = "minmax4", .interval = 3, .threads = 1}, DType::kBFloat16);
  expect_to_foresee({.algorithm = "choco", .codec = "terngrad", .threads = 1}, DType::kFloat16);
}

class HeadsOnALink : public ::testing::Test {
 protected:
  // Returns the parts that arrive as a message, and counts those that travel.
  std::string carry(std::vector<Packet> packets) {
    for (Packet& packet : packets) writer.push(std::move(packet));
    reader.allow(kListLimits);
    std::optional<Packet> packet;
    while (!writer.empty()) {
      const Payload frame = writer.next();
      travelled += text_of_parts({frame.begin() + 1, frame.end()});
      packet = reader.read(frame);
      if (packet) packet = far.receive(1, std::move(*packet));
    }
    std::string parts;
    for (std::size_t i = 0; packet && i < packet->ends.size(); ++i) {
      parts += text_of(join_pieces(pieces_of(packet->payload, packet->ends, i)).as());
      parts += ",";
    }
    return parts;
  }

  const Publication diff = {.payload = {to_bytes("ab"), to_bytes("cd"), to_bytes("e")}};
  const Schedule schedule{Layout({}), "minmax8", 1};
  Overhead overhead;
  HeadStarts near{schedule, overhead};
  HeadStarts far{schedule, overhead};
  FrameWriter writer;
  FrameReader reader;
  std::string travelled;
};

TEST_F(HeadsOnALink, ARightHeadIsNotSentAgain) {
  EXPECT_EQ(carry({near.send_head(1, 0, {to_bytes("ab"), to_bytes("cd")})}), "");
  EXPECT_EQ(carry(near.send(1, diff)), "ab,cd,e,");
  EXPECT_EQ(carry(near.send(1, diff)), "ab,cd,e,");
  EXPECT_EQ(travelled, "abcdeabcde");
}

TEST_F(HeadsOnALink, AWrongHeadIsDroppedAndCounted) {
  carry({near.send_head(1, 0, {to_bytes("ab"), to_bytes("xx")})});
  EXPECT_EQ(carry(near.send(1, diff)), "ab,cd,e,");
  EXPECT_EQ(overhead.sent, 4);
  EXPECT_EQ(overhead.received, 4);
}

TEST_F(HeadsOnALink, ARestWithNoHeadIsRefused) {
  EXPECT_THROW(carry({near.send(1, diff).back()}), BadFrame);
}

}  // namespace
}  // namespace rumor::test
