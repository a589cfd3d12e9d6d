// The suite that every codec passes. A new one joins it by its line in the registry.

#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include <algorithm>
#include <cmath>

#include "core/util/random.h"
#include "tests/support/codecs.h"

namespace rumor::test {
namespace {

class EveryCodec : public ::testing::TestWithParam<std::string> {
 protected:
  static std::size_t rows_of(const Values& values) { return values.size() % 16 == 0 ? 16 : 1; }
  static bool is_all_finite(const Values& values) {
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  }

  std::vector<std::byte> encode(const Values& values) const {
    return encode_tensor(codec, values, {1, 1}, rows_of(values));
  }

  void hard_blocks_decode_finite_and_alike_on_every_target() const {
    for (const Values& block : hard_blocks(GetParam().size())) {
      const auto bytes = encode(block);
      const Values decoded = round_trip(codec, block, 1, rows_of(block));
      ASSERT_TRUE(is_all_finite(decoded)) << block.size() << " values from " << block[0];
      for (const std::int64_t target : simd_targets()) {
        const ForcedTarget forced(target);
        ASSERT_EQ(encode(block), bytes) << "target " << target;
        ASSERT_EQ(bits_of(round_trip(codec, block, 1, rows_of(block))), bits_of(decoded));
      }
    }
  }

  void nothing_takes_no_bytes_and_zeros_a_bit_a_block() const {
    EXPECT_TRUE(encode({}).empty());
    EXPECT_TRUE(round_trip(codec, {}).empty());
    const Values zeros(8 * codec.block_size(99));
    EXPECT_EQ(encode(zeros), std::vector{std::byte{0}});
    EXPECT_EQ(round_trip(codec, zeros), zeros);
    EXPECT_THAT(message_of([&] { encode({1, NAN}); }), ::testing::HasSubstr("value 1 is nan"));
  }

  void a_payload_of_another_length_is_refused() const {
    Values values = bell_values(2112, 1);
    const auto bytes = encode(values);
    for (std::size_t size = 0; size < bytes.size(); size += 1 + size / 8) {
      // A copy, so that ASan sees a read past its end.
      const std::vector cut(bytes.data(), bytes.data() + size);
      ASSERT_THROW(codec.decode(cut, values), InvalidArgument) << size;
    }
    auto longer = bytes;
    longer.push_back({});
    EXPECT_THROW(codec.decode(longer, values), InvalidArgument);
  }

  void a_corrupt_payload_is_refused_or_decodes_finite() const {
    Random random(7);
    for (int trial = 0; trial < 400; ++trial) {
      Values values = bell_values(trial % 2 == 0 ? 5 : 320, trial);
      auto bytes = encode(values);
      bytes.shrink_to_fit();
      for (int hit = 0; hit < 3; ++hit) {
        const std::size_t at =
            random.below(std::min<std::size_t>(bytes.size(), hit == 2 ? 999 : 12));
        bytes[at] = static_cast<std::byte>(hit == 0 ? 0xff : random.next());
      }
      message_of([&] { codec.decode(bytes, values); });
      ASSERT_TRUE(is_all_finite(values));
    }
  }

  void under_choco_it_contracts() const {
    const Codec shrunk(GetParam(), CodecUse::kKeepError);
    Values spiky = bell_values(2048, 2);
    for (float& value : spiky) value = value * value * value;
    for (const Values& values : {bell_values(2048, 1), spiky, Values(2048, 0.75F)}) {
      constexpr int kDraws = 20;
      double error = 0;
      for (int round = 0; round < kDraws; ++round) {
        error += squared_distance(values, round_trip(shrunk, values, round, 16));
      }
      EXPECT_LT(error / kDraws, 0.995 * squared_distance(values, {})) << values[0];
    }
  }

  // Until the coarsest codec has sent each value a few times.
  void its_default_gamma_converges(const char* graph) const {
    const double gamma = Codec(GetParam()).traits().gamma;
    Fleet fleet(9, 400);
    auto views = fleet.views();
    for (auto& peer : views) peer[0].shape = {20, 20};
    const std::vector<double> mean = fleet.mean();
    const double before = fleet.disagreement();
    Simulation simulation(
        views, graph, {.algorithm = "choco", .codec = GetParam(), .init = "keep", .threads = 1});
    for (int round = 0; round < 16 / gamma && fleet.disagreement() > before / 3; ++round) {
      for (int more = 0; more < 1 + 1 / gamma; ++more, ++round) simulation.step();
    }
    EXPECT_LE(fleet.disagreement(), before / 3) << graph;
    EXPECT_THAT(fleet.mean(), ::testing::Pointwise(::testing::DoubleNear(1e-5), mean)) << graph;
  }

  const Codec codec{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(All, EveryCodec, ::testing::ValuesIn(every_codec()),
                         [](const auto& it) { return name_for_test(it.param); });

// A process a test is most of their time, so each runs several checks.
TEST_P(EveryCodec, TakesAnyFiniteInputAndRefusesBadPayloads) {
  hard_blocks_decode_finite_and_alike_on_every_target();
  nothing_takes_no_bytes_and_zeros_a_bit_a_block();
  a_payload_of_another_length_is_refused();
  a_corrupt_payload_is_refused_or_decodes_finite();
}

TEST_P(EveryCodec, ContractsAndConvergesUnderChocoOrIsRefused) {
  if (!codec.suits(CodecUse::kKeepError)) {
    EXPECT_THAT(message_of([] { const Codec it(GetParam(), CodecUse::kKeepError); }),
                ::testing::HasSubstr("Use it with the algorithm allreduce, or "));
    return;
  }
  under_choco_it_contracts();
  for (const char* graph : {"ring", "torus", "random"}) its_default_gamma_converges(graph);
}

}  // namespace
}  // namespace rumor::test
