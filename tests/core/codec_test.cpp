#include "core/codec.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/bytes.h"
#include "core/random.h"
#include "tests/support/fleet.h"
#include "tests/support/reference.h"

namespace rumor::test {
namespace {

using ::testing::HasSubstr;

Values round_trip(const Codec& codec, const Values& values) {
  Values decoded(values.size(), NAN);
  codec.decode(codec.encode(values), decoded);
  return decoded;
}

Values shifted(Values values, float offset) {
  for (float& value : values) value += offset;
  return values;
}

// Blocks of the kinds that break quantizers, in lengths around the SIMD widths.
std::vector<Values> hard_blocks(std::uint64_t seed) {
  Random random(seed);
  std::vector<Values> blocks = {{-1, 1},           {FLT_MAX, -FLT_MAX}, {FLT_MAX},
                                {FLT_TRUE_MIN, 0}, {-0.0F, 1, 0},       {0, -0.0F, -1}};
  for (const std::size_t count : {1, 2, 3, 15, 16, 17, 33, 255, 2047, 2048}) {
    const float magnitude = std::ldexp(1.0F, static_cast<int>(random.below(250)) - 125);
    blocks.push_back(random_values(count, seed));
    blocks.push_back(random_values(count, seed, magnitude));
    blocks.push_back(random_values(count, seed, 1e-40F));
    blocks.push_back(random_values(count, seed, FLT_MAX));
    blocks.push_back(shifted(random_values(count, seed), 1e6F));
    blocks.push_back(shifted(random_values(count, seed, 1e-3F), -3e4F));
    blocks.push_back(shifted(random_values(count, seed, 1e37F), 3e38F));
    blocks.emplace_back(count, 0.0F);
    blocks.emplace_back(count, -magnitude);
  }
  return blocks;
}

struct Kind {
  const char* name;
  float top;
  std::size_t bits;
};

void PrintTo(const Kind& kind, std::ostream* out) { *out << kind.name; }

class EveryCodec : public ::testing::TestWithParam<Kind> {
 protected:
  const Codec codec{GetParam().name};
};

INSTANTIATE_TEST_SUITE_P(All, EveryCodec,
                         ::testing::Values(Kind{"fp32", 0, 32}, Kind{"minmax8", 255, 8},
                                           Kind{"minmax4", 15, 4}),
                         ::testing::PrintToStringParamName());

TEST_P(EveryCodec, EmptyInputTakesNoBytes) {
  EXPECT_TRUE(codec.encode({}).empty());
  EXPECT_TRUE(round_trip(codec, {}).empty());
}

TEST_P(EveryCodec, FiniteInputDecodesFiniteAndWithinOneStep) {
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

TEST_P(EveryCodec, EveryTargetGivesTheSameBytesAndTheScalarValues) {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    for (const Values& block : hard_blocks(seed)) {
      const auto bytes = codec.encode(block);
      for (const std::int64_t target : simd_targets()) {
        const ForcedTarget forced(target);
        ASSERT_EQ(codec.encode(block), bytes) << "target " << target;
        ASSERT_EQ(round_trip(codec, block), reference_round_trip(block, GetParam().top));
      }
    }
  }
}

TEST_P(EveryCodec, ZeroStaysExactlyZero) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Values block = random_values(101, seed, std::ldexp(1.0F, static_cast<int>(seed) - 100));
    if (seed % 3 == 0)
      std::ranges::transform(block, block.begin(), [](float v) { return std::abs(v); });
    block[seed % 101] = 0;
    ASSERT_EQ(round_trip(codec, block)[seed % 101], 0) << "seed " << seed;
  }
}

TEST_P(EveryCodec, PacksItsBitsAndLeavesZeroBlocksOut) {
  Values values = random_values(std::size_t{8} * 2048, 1);
  const std::size_t block_bytes = 2048 * GetParam().bits / 8 + (GetParam().top == 0 ? 0 : 8);
  EXPECT_EQ(codec.encode(values).size(), 1 + 8 * block_bytes);
  std::fill_n(values.begin() + 2048, 3 * 2048, 0.0F);
  EXPECT_EQ(codec.encode(values).size(), 1 + 5 * block_bytes);
  EXPECT_EQ(round_trip(codec, values)[3000], 0);
}

TEST_P(EveryCodec, RefusesAPayloadOfAnotherLength) {
  Values values = random_values(2100, 1);
  auto bytes = codec.encode(values);
  for (std::size_t size = 0; size < bytes.size(); size += 7) {
    ASSERT_THROW(codec.decode(std::span(bytes).first(size), values), InvalidArgument);
  }
  bytes.push_back({});
  EXPECT_THROW(codec.decode(bytes, values), InvalidArgument);
}

TEST_P(EveryCodec, CorruptPayloadIsRefusedOrDecodesFinite) {
  Random random(7);
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    Values values = random_values(5, trial);
    auto bytes = codec.encode(values);
    for (int hit = 0; hit < 3; ++hit) {
      bytes[random.below(bytes.size())] = static_cast<std::byte>(hit == 0 ? 0xff : random.next());
    }
    try {
      codec.decode(bytes, values);
      ASSERT_TRUE(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }));
    } catch (const InvalidArgument&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

TEST_P(EveryCodec, RefusesToEncodeNan) {
  EXPECT_THAT(message_of([&] { codec.encode(Values{1, NAN}); }), HasSubstr("value 1 is nan"));
}

TEST(MinMax, MinusOneToOneFitsItsByte) {
  // 1 * 127.5 rounds up to 128, which puts -1 one level below code 0.
  const auto bytes = Codec("minmax8").encode(Values{-1, 0, 1});
  ASSERT_EQ(bytes.size(), 12);
  EXPECT_EQ(load<float>(&bytes[1]), -1);
  EXPECT_EQ(load<float>(&bytes[5]), 1);
  EXPECT_THAT(std::span(bytes).last(3),
              ::testing::ElementsAre(std::byte{0}, std::byte{127}, std::byte{255}));
}

TEST(MinMax, FourBitsPutTheEarlierValueLow) {
  const auto bytes = Codec("minmax4").encode(Values{0, 15, 3});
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
