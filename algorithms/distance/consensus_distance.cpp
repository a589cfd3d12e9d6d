#include "algorithms/distance/consensus_distance.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rumor {
namespace {

constexpr std::size_t kSampleWindows = 8;
constexpr std::size_t kSampleValues = 512;
constexpr double kLargeShare = 0.25;
constexpr double kFirstGrowth = 4;
constexpr double kFurtherGrowth = 1000;

double squared_distance(std::span<const float> own, const float* other) {
  double sum = 0;
  for (std::size_t i = 0; i < own.size(); ++i) {
    const double difference = double{own[i]} - (other == nullptr ? 0 : other[i]);
    sum += difference * difference;
  }
  return sum;
}

// Only the first block of a segment can be found without decoding those before it.
std::vector<float> decode_first_block(const Segment& segment, Pieces encoded) {
  std::vector<float> values(segment.blocks[0].count);
  SegmentReader reader;
  reader.open(*segment.codec, segment.blocks.size(), encoded);
  reader.add_to(values, 0);
  return values;
}

}  // namespace

double ConsensusDistance::relative(std::size_t input) const {
  return inputs[input] == 0 ? 0
                            : std::sqrt(inputs[input] / (weights > 0 ? weights : inputs[input]));
}

ConsensusDistance distance_to_replicas(const Schedule& schedule, Backend& backend,
                                       std::span<const MixInput> inputs) {
  const std::size_t size = schedule.layout().flat_size();
  std::vector<float> own(std::min(size, kSampleValues));
  std::vector<float> theirs(own.size());
  ConsensusDistance sample{0, std::vector<double>(inputs.size())};
  for (std::size_t window = 0; window < kSampleWindows; ++window) {
    const std::size_t offset = (size - own.size()) * window / (kSampleWindows - 1);
    backend.read_published(own, offset);
    sample.weights += squared_distance(own, nullptr);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      backend.read_replica(inputs[i].replica, theirs, offset);
      sample.inputs[i] += squared_distance(own, theirs.data());
    }
  }
  return sample;
}

ConsensusDistance distance_to_sent_weights(const Schedule& schedule, Backend& backend,
                                           const RoundPlan& plan) {
  const auto segments = schedule.segments(*plan.mix);
  ConsensusDistance sample{0, std::vector<double>(plan.inputs.size())};
  for (std::size_t at = 0; at < segments.size(); at += 1 + segments.size() / kSampleWindows) {
    const Block& block = segments[at].blocks[0];
    std::vector<float> own(block.count);
    backend.read_published(own, block.flat);
    sample.weights += squared_distance(own, nullptr);
    for (std::size_t i = 0; i < plan.inputs.size(); ++i) {
      const MixInput& input = plan.inputs[i];
      sample.inputs[i] += squared_distance(
          own, input.diff != nullptr ? decode_first_block(segments[at], input.segment(at)).data()
                                     : input.flat + block.flat);
    }
  }
  return sample;
}

ConsensusDistance distance_between_offers(const Schedule& schedule, Backend& backend,
                                          const ExchangePlan& plan) {
  const auto segments = schedule.segments(plan.slice);
  ConsensusDistance sample{0, {0}};
  for (std::size_t at = 0; at < segments.size(); at += 1 + segments.size() / kSampleWindows) {
    std::vector<float> own(segments[at].blocks[0].count);
    backend.read_published(own, segments[at].blocks[0].flat);
    sample.weights += squared_distance(own, nullptr);
    sample.inputs[0] +=
        squared_distance(decode_first_block(segments[at], {&(*plan.ours)[at], 1}),
                         decode_first_block(segments[at], plan.theirs.segment(at)).data());
  }
  return sample;
}

std::optional<std::string> DivergenceWatch::check(const ConsensusDistance& sample,
                                                  const std::string& advice) {
  const double squares = std::accumulate(sample.inputs.begin(), sample.inputs.end(), 0.0) /
                         static_cast<double>(sample.inputs.size());
  const double distance = std::sqrt(squares);
  if (squares <= kLargeShare * kLargeShare * sample.weights) {
    least_ = growth_ = 0;
    return std::nullopt;
  }
  least_ = least_ == 0 ? distance : std::min(least_, distance);
  if (distance < least_ * std::max(kFirstGrowth, kFurtherGrowth * growth_)) return std::nullopt;
  growth_ = distance / least_;
  return fmt::format(
      "disagreement keeps growing: this peer's distance from its neighbours has grown {:.2} times, "
      "and is {:.2} times the size of its weights. {}",
      growth_, std::sqrt(squares / (sample.weights + 1e-300)), advice);
}

}  // namespace rumor
