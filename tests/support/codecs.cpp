#include "tests/support/codecs.h"

#include <algorithm>
#include <cctype>
#include <cfloat>
#include <cmath>

#include "core/codec/builtin/registry.h"
#include "core/util/random.h"

namespace rumor::test {
namespace {

Values shifted(Values values, float offset) {
  for (float& value : values) value += offset;
  return values;
}

}  // namespace

std::vector<std::string> every_codec() {
  const auto names = codec_names();
  std::vector<std::string> specs(names.begin(), names.end());
  specs.insert(
      specs.end(),
      {"minmax4:block=0", "twobit:threshold=0.25", "terngrad:clip=0,block=0", "sign:block=17",
       "sketch:ratio=5,rows=3,residual=true", "sketch:rows=4,estimator=fgc", "qsgd:levels=2",
       "topk:ratio=0.3,scope=tensor", "topk:warmup=3", "topk:ratio=1", "adaq:ratio=0.6",
       "randomk:ratio=0.9,residual=true", "quantile:bins=5", "powersgd:rank=1"});
  return specs;
}

std::string name_for_test(std::string spec) {
  std::ranges::replace_if(spec, [](unsigned char it) { return std::isalnum(it) == 0; }, '_');
  return spec;
}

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

Values bell_values(std::size_t count, std::uint64_t seed) {
  Values values(count);
  for (std::uint64_t part = 0; part < 3; ++part) {
    std::ranges::transform(values, random_values(count, 3 * seed + part), values.begin(),
                           std::plus());
  }
  return values;
}

Values round_trip(const Codec& codec, const Values& values, std::uint64_t round, std::size_t rows) {
  Values decoded(values.size(), NAN);
  codec.decode(encode_tensor(codec, values, {round_key(0, 0, round), round}, rows), decoded);
  return decoded;
}

double squared_distance(const Values& one, const Values& other) {
  double sum = 0;
  for (std::size_t i = 0; i < one.size(); ++i) {
    const double gap = double{one[i]} - (other.empty() ? 0 : other[i]);
    sum += gap * gap;
  }
  return sum;
}

}  // namespace rumor::test
