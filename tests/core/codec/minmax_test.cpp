#include "core/codec/codec.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/buffer/bytes.h"
#include "tests/support/codecs.h"
#include "tests/support/reference.h"

namespace rumor::test {
namespace {

using ::testing::HasSubstr;

struct Kind {
  const char* name;
  float top;
  std::size_t bits;
};

void PrintTo(const Kind& kind, std::ostream* out) { *out << kind.name; }

class GridCodec : public ::testing::TestWithParam<Kind> {
 protected:
  const Codec codec{GetParam().name};
};

INSTANTIATE_TEST_SUITE_P(All, GridCodec,
                         ::testing::Values(Kind{"fp32", 0, 32}, Kind{"minmax8", 255, 8},
                                           Kind{"minmax4", 15, 4}),
                         ::testing::PrintToStringParamName());

TEST_P(GridCodec, FiniteInputDecodesFiniteAndWithinOneStep) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    for (const Values& block : hard_blocks(seed)) {
      const Values decoded = round_trip(codec, block);
      const float top = GetParam().top;
      const auto limited = [&](double v) { return top == 0 ? v : std::clamp(v, -0x1p96, 0x1p96); };
      const auto [least, most] = std::ranges::minmax(block);
      const double step = top == 0 ? 0 : (limited(most) - limited(least) + 1e-7) / top;
      for (std::size_t i = 0; i < block.size(); ++i) {
        ASSERT_TRUE(std::isfinite(decoded[i]));
        const double value = limited(block[i]);
        const double rounding = top == 0 ? 0 : 4 * FLT_EPSILON * std::abs(value);
        ASSERT_LE(std::abs(decoded[i] - value), step + rounding)
            << "seed " << seed << ": " << value;
      }
    }
  }
}

TEST_P(GridCodec, EveryTargetGivesTheSameBytesAndTheScalarValues) {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    for (const Values& block : hard_blocks(seed)) {
      const auto bytes = encode_tensor(codec, block);
      for (const std::int64_t target : simd_targets()) {
        const ForcedTarget forced(target);
        ASSERT_EQ(encode_tensor(codec, block), bytes) << "target " << target;
        ASSERT_EQ(round_trip(codec, block), reference_round_trip(block, GetParam().top));
      }
    }
  }
}

TEST_P(GridCodec, ZeroStaysExactlyZero) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Values block = random_values(101, seed, std::ldexp(1.0F, static_cast<int>(seed) - 100));
    if (seed % 3 == 0)
      std::ranges::transform(block, block.begin(), [](float v) { return std::abs(v); });
    block[seed % 101] = 0;
    ASSERT_EQ(round_trip(codec, block)[seed % 101], 0) << "seed " << seed;
  }
}

TEST_P(GridCodec, PacksItsBitsAndLeavesZeroBlocksOut) {
  Values values = random_values(std::size_t{8} * 2048, 1);
  const std::size_t block_bytes = 2048 * GetParam().bits / 8 + (GetParam().top == 0 ? 0 : 8);
  EXPECT_EQ(encode_tensor(codec, values).size(), 1 + 8 * block_bytes);
  std::fill_n(values.begin() + 2048, 3 * 2048, 0.0F);
  EXPECT_EQ(encode_tensor(codec, values).size(), 1 + 5 * block_bytes);
  EXPECT_EQ(round_trip(codec, values)[3000], 0);
}

TEST(MinMax, MinusOneToOneFitsItsByte) {
  // 1 * 127.5 rounds up to 128, which puts -1 one level below code 0.
  const auto bytes = encode_tensor(Codec("minmax8"), Values{-1, 0, 1});
  ASSERT_EQ(bytes.size(), 12);
  EXPECT_EQ(load<float>(&bytes[1]), -1);
  EXPECT_EQ(load<float>(&bytes[5]), 1);
  EXPECT_THAT(std::span(bytes).last(3),
              ::testing::ElementsAre(std::byte{0}, std::byte{127}, std::byte{255}));
}

TEST(MinMax, FourBitsPutTheEarlierValueLow) {
  const auto bytes = encode_tensor(Codec("minmax4"), Values{0, 15, 3});
  EXPECT_THAT(std::span(bytes).last(2), ::testing::ElementsAre(std::byte{0xf0}, std::byte{0x03}));
}

TEST(MinMax, BlockZeroGivesATensorOneScale) {
  const Values values = random_values(10'001, 3);
  EXPECT_EQ(round_trip(Codec("minmax8:block=0"), values), reference_round_trip(values, 255));
  EXPECT_EQ(round_trip(Codec("minmax4:block=0"), values), reference_round_trip(values, 15));
}

TEST(CodecSpec, HasOneSpelling) {
  EXPECT_EQ(Codec(" MinMax8 : Block = 2048").spec(), "minmax8");
  EXPECT_EQ(Codec("minmax4:block=+0").spec(), "minmax4:block=0");
}

TEST(CodecSpec, MistakesAreNamed) {
  const auto message = [](const char* spec) {
    return message_of([&] { const Codec codec(spec); });
  };
  EXPECT_THAT(message("minmx8"), HasSubstr("Did you mean \"minmax8\"?"));
  EXPECT_THAT(message("minmax8:blok=1"), HasSubstr("Did you mean \"block\"?"));
  EXPECT_THAT(message("minmax8:block=-1"), HasSubstr("block must be a whole number"));
  EXPECT_THAT(message("minmax8:block"), HasSubstr("is not KEY=VALUE"));
  EXPECT_THAT(message("minmax8:block=1,block=2"), HasSubstr("given twice"));
}

}  // namespace
}  // namespace rumor::test
