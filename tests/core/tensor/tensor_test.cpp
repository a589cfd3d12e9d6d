#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "core/backend/cpu/strided.h"
#include "core/tensor/half.h"
#include "core/tensor/layout.h"
#include "tests/support/fleet.h"
#include "tests/support/reference.h"

namespace rumor::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <typename Half>
void expect_nearest_even(DType dtype) {
  for (std::uint16_t bits = 0; Half::widen(bits) < Half::kMax; ++bits) {
    const float low = Half::widen(bits);
    const auto middle = std::midpoint(low, Half::widen(bits + 1));
    for (const float value :
         {low, std::nextafter(middle, 0.0F), middle, std::nextafter(middle, INFINITY), -middle}) {
      ASSERT_EQ(Half::widen(Half::narrow(value)), round_to(dtype, value)) << value;
    }
  }
  EXPECT_TRUE(std::isnan(Half::widen(Half::narrow(NAN))));
  EXPECT_EQ(Half::widen(Half::narrow(-INFINITY)), -INFINITY);
  EXPECT_EQ(Half::widen(weight_of<Half>(std::numeric_limits<float>::max())), Half::kMax);
}

TEST(Half, Float16RoundsToNearestEven) {
  EXPECT_EQ(Float16::widen(0x3c00), 1);
  EXPECT_EQ(Float16::widen(0x0001), 0x1p-24F);
  EXPECT_EQ(Float16::narrow(65520), 0x7c00);
  expect_nearest_even<Float16>(DType::kFloat16);
}

TEST(Half, BFloat16RoundsToNearestEven) {
  EXPECT_EQ(BFloat16::widen(0x3f80), 1);
  expect_nearest_even<BFloat16>(DType::kBFloat16);
}

TEST(Strided, VisitsValuesInLogicalOrder) {
  Values memory = {0, 1, 2, 3, 4, 5};
  const cpu::Strided transposed({.data = memory.data(), .shape = {3, 1, 2}, .strides = {1, 9, 3}});
  Values out(4);
  transposed.gather(1, 4, out.data());
  EXPECT_THAT(out, ElementsAre(3, 1, 4, 2));

  const cpu::Strided reversed({.data = &memory[5], .shape = {3}, .strides = {-2}});
  reversed.scatter(0, 3, Values{7, 8, 9}.data());
  EXPECT_THAT(memory, ElementsAre(0, 9, 2, 8, 4, 7));
}

class LayoutTest : public ::testing::Test {
 protected:
  static std::string refusal(const std::vector<TensorView>& views) {
    return message_of([&] { const Layout layout(views); });
  }
  Values memory = Values(64);
  float* data = memory.data();
};

TEST_F(LayoutTest, CountsOnlyWeights) {
  const std::vector<TensorView> views = {{"scalar", data, {}},
                                         {"empty", nullptr, {0, 3}},
                                         {"frozen", data, {9}, {}, DType::kInt32, Role::kFrozen},
                                         {"matrix", data + 1, {3, 7}}};
  const Layout layout(views);
  EXPECT_EQ(layout.parameters(), 22);
  EXPECT_EQ(layout[3].flat, 16);
  EXPECT_EQ(layout.flat_size(), 48);
}

TEST_F(LayoutTest, RefusesWhatItCannotUpdateInPlace) {
  EXPECT_THAT(refusal({{"a", data, {4}, {}, DType::kInt64}}), HasSubstr("\"a\" is int64"));
  EXPECT_THAT(refusal({{"a", data, {4, 2}, {0, 1}}}), HasSubstr("several values at one address"));
  EXPECT_THAT(refusal({{"a", data, {8}}, {"b", data + 7, {8}}}),
              HasSubstr("shares memory with \"a\""));
  EXPECT_THAT(refusal({{"a", data, {1}}, {"a", data + 1, {1}}}), HasSubstr("listed twice"));
  EXPECT_THAT(refusal({{"a", nullptr, {1}}}), HasSubstr("has no memory"));
  EXPECT_THAT(refusal({{"a", data, {-1}}}), HasSubstr("impossible shape"));
  EXPECT_THAT(refusal({{"a", data, {2, 2}, {1}}}), HasSubstr("2 dimensions but 1 strides"));
}

TEST_F(LayoutTest, NamesATensorThatHasChanged) {
  std::vector<TensorView> views = {{"a", data, {4}, {}, DType::kFloat32, Role::kFrozen}};
  const Layout layout(views);
  views[0].data = data + 8;
  layout.check_same(views);
  views[0].role = Role::kWeight;
  EXPECT_THAT(message_of([&] { layout.check_same(views); }),
              HasSubstr("frozen tensor \"a\" float32[4] is now weight \"a\""));
  EXPECT_THAT(message_of([&] { layout.check_same({}); }), HasSubstr("is gone"));
}

}  // namespace
}  // namespace rumor::test
