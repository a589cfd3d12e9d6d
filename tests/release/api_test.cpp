// A program that uses every name in the public headers of release 0.1.0, except rumor/torch.h.

#include <gtest/gtest.h>
#include <rumor/error.h>
#include <rumor/peer.h>
#include <rumor/simulation.h>

#include <type_traits>

#include "tests/release/loopback.h"

namespace release {
namespace {

using Names = std::vector<std::string>;
using Floats = std::vector<float>;

static_assert(std::is_base_of_v<std::runtime_error, rumor::Error>);
static_assert(std::is_base_of_v<rumor::Error, rumor::InvalidArgument>);
static_assert(std::is_base_of_v<rumor::Error, rumor::PeerFailure>);
static_assert(std::is_base_of_v<rumor::Error, rumor::Stopped>);
static_assert(std::is_base_of_v<rumor::Error, rumor::Interrupted>);

std::vector<rumor::TensorView> view_of(Floats& values) {
  return {{.name = "w",
           .data = values.data(),
           .shape = {std::ssize(values)},
           .strides = {1},
           .dtype = rumor::DType::kFloat32,
           .role = rumor::Role::kWeight,
           .device = rumor::kHost}};
}

float first_value(const std::vector<rumor::Array>& arrays) {
  const rumor::Array& array = arrays.at(0);
  EXPECT_EQ(array.name, "w");
  EXPECT_EQ(array.shape, std::vector<std::int64_t>{1});
  EXPECT_EQ(array.dtype, rumor::DType::kFloat32);
  return *reinterpret_cast<const float*>(array.bytes.data());
}

// Designated initializers must follow the order of the fields, so this pins that order too.
TEST(ReleaseApi, EveryOptionKeepsItsNamePlaceAndDefault) {
  const rumor::Options given = {.algorithm = "low_precision",
                                .codec = "minmax8",
                                .interval = 1,
                                .overlap = true,
                                .init = "broadcast",
                                .failure_timeout = 10,
                                .graph = "",
                                .start_timeout = 300,
                                .threads = 0,
                                .topology = "",
                                .name = "",
                                .token = "",
                                .stream = nullptr,
                                .interrupted = {},
                                .staleness = 0,
                                .min_peers = 1,
                                .join = "",
                                .address = "",
                                .listen = "",
                                .tls = "",
                                .terms = {},
                                .gamma = 0,
                                .float_steps = 0,
                                .seed = 0,
                                .extra_codecs = nullptr,
                                .skew_correction = false,
                                .metrics = ""};
  const auto values = [](const rumor::Options& it) {
    return std::tie(it.algorithm, it.codec, it.interval.text(), it.overlap, it.init,
                    it.failure_timeout, it.graph, it.start_timeout, it.threads, it.staleness,
                    it.min_peers, it.gamma, it.float_steps, it.seed, it.skew_correction);
  };
  const rumor::Options defaults;
  EXPECT_EQ(values(defaults), values(given));
  EXPECT_EQ(rumor::Interval("auto").text(), rumor::Interval(std::string("auto")).text());
}

TEST(ReleaseApi, ABufferOfEveryTypeSurvivesAnAverage) {
  using enum rumor::DType;
  for (const rumor::DType dtype : {kFloat32, kFloat16, kBFloat16, kFloat64, kInt8, kInt16, kInt32,
                                   kInt64, kUInt8, kBool, kComplex64, kComplex128}) {
    std::array<std::uint64_t, 2> buffer = {1, 0};
    std::array<std::uint64_t, 2> frozen = buffer;
    rumor::Peer peer({{"buffer", buffer.data(), {}, {}, dtype, rumor::Role::kBuffer},
                      {"frozen", frozen.data(), {}, {}, dtype, rumor::Role::kFrozen}});
    EXPECT_EQ(peer.averaged().at(0).dtype, dtype);
    peer.average();
    EXPECT_EQ(buffer[0], 1);
  }
}

TEST(ReleaseApi, EveryMethodOfPeerWorks) {
  Loopback loopback(2);
  loopback.run([&](int rank) {
    const std::string other = Loopback::name(1 - rank);
    Floats weights = {static_cast<float>(8 * rank)};
    rumor::Peer peer(
        view_of(weights),
        loopback.options(
            rank, {.codec = "fp32", .overlap = false, .init = "keep", .terms = {{"data", "v1"}}}));
    EXPECT_EQ(peer.rank(), rank);
    EXPECT_EQ(peer.size(), 2);
    EXPECT_EQ(peer.name(), Loopback::name(rank));
    EXPECT_EQ(peer.names(), (Names{"a", "b"}));
    EXPECT_EQ(peer.members(), peer.names());
    EXPECT_EQ(peer.neighbours(), Names{other});
    EXPECT_EQ(first_value(peer.replica(other)), 8 - weights[0]);
    EXPECT_EQ(first_value(peer.averaged()), 4);
    EXPECT_EQ(peer.mean(rank), 0.5);
    EXPECT_EQ(peer.mean({1, 2.0 * rank}), (std::vector<double>{1, 1}));
    EXPECT_EQ(peer.gather({1.0 * rank}).at("b"), std::vector<double>{1});

    Floats gradient = {3};
    EXPECT_EQ(peer.reduce_gradients(view_of(gradient)), std::vector{true});
    peer.use_stream(nullptr);
    peer.report_loss(0.5);
    peer.check();
    peer.step();
    EXPECT_EQ(weights[0], 4);

    const std::vector<std::byte> state = peer.state_dict();
    Floats moved = {static_cast<float>(2 * rank)};
    peer.rebind(view_of(moved));
    peer.resync();
    peer.average();
    EXPECT_EQ(moved[0], 1);
    peer.load_state_dict(state);
    EXPECT_EQ(moved[0], 4);

    const rumor::Stats stats = peer.stats();
    EXPECT_FALSE(stats.kernel.empty());
    EXPECT_EQ(stats.parameters * stats.steps * stats.rounds * stats.progress * stats.interval, 1);
    EXPECT_EQ(stats.rollbacks + stats.alignments, 0);
    EXPECT_GT(std::min(stats.bytes_sent, stats.bytes_received), 0);
    EXPECT_GT(std::min(stats.seconds_computing, stats.disagreement), 0);
    EXPECT_GE(stats.seconds_waiting, 0);

    loopback.wait_for_all();
    if (rank == 0) peer.stop();
    EXPECT_THROW(while (true) peer.step(), rumor::Stopped);
    peer.close();
  });
}

TEST(ReleaseApi, EachFailureKeepsItsExceptionType) {
  Floats weights = {1};
  EXPECT_THROW(rumor::Peer(view_of(weights), {.codec = "none"}), rumor::InvalidArgument);

  Loopback loopback(2);
  EXPECT_THROW(
      rumor::Peer(view_of(weights), loopback.options(0, {.interrupted = [] { return true; }})),
      rumor::Interrupted);
  loopback.run([&](int rank) {
    Floats own = {1};
    rumor::Peer peer(view_of(own), loopback.options(rank, {.failure_timeout = 3, .min_peers = 2}));
    loopback.wait_for_all();
    if (rank == 0) return peer.abort("the test is over.");
    EXPECT_THROW(while (true) peer.step(), rumor::PeerFailure);
  });
}

TEST(ReleaseApi, EveryMethodOfSimulationWorks) {
  std::vector<Floats> weights = {{0}, {3}, {6}};
  const std::vector views = {view_of(weights[0]), view_of(weights[1]), view_of(weights[2])};
  rumor::Simulation simulation(views, "ring", {.codec = "fp32", .init = "keep"});
  EXPECT_EQ(simulation.size(), 3);
  EXPECT_EQ(simulation.neighbours(0), (std::vector{2, 1}));
  EXPECT_EQ(first_value(simulation.replica(0, 2)), 6);
  simulation.resync();
  simulation.resync(1);
  simulation.step();
  EXPECT_EQ(simulation.stats(2).steps, 1);
  simulation.average();
  EXPECT_EQ(weights[2][0], 3);

  std::vector<Floats> gradients = {{1}, {2}, {6}};
  rumor::Simulation(views, "", {.algorithm = "allreduce", .codec = "fp32"})
      .reduce_gradients({view_of(gradients[0]), view_of(gradients[1]), view_of(gradients[2])});
  EXPECT_EQ(gradients[0][0], 3);
  EXPECT_EQ(rumor::Simulation(views).size(), 3);
}

}  // namespace
}  // namespace release
