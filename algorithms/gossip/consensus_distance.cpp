#include "algorithms/gossip/consensus_distance.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>

#include "core/util/text.h"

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
    const double gap = double{own[i]} - (other == nullptr ? 0 : other[i]);
    sum += gap * gap;
  }
  return sum;
}

}  // namespace

double ConsensusDistance::relative(std::size_t input) const {
  return inputs[input] == 0 ? 0
                            : std::sqrt(inputs[input] / (weights > 0 ? weights : inputs[input]));
}

ConsensusDistance measure_gaps(const Schedule& schedule, Backend& backend,
                               std::span<const MixInput> inputs) {
  const std::size_t size = schedule.layout().flat_size();
  std::vector<float> own(std::min(size, kSampleValues));
  std::vector<float> theirs(own.size());
  ConsensusDistance gaps{0, std::vector<double>(inputs.size())};
  for (std::size_t window = 0; window < kSampleWindows; ++window) {
    const std::size_t offset = (size - own.size()) * window / (kSampleWindows - 1);
    backend.read_published(own, offset);
    gaps.weights += squared_distance(own, nullptr);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      backend.read_replica(inputs[i].replica, theirs, offset);
      gaps.inputs[i] += squared_distance(own, theirs.data());
    }
  }
  return gaps;
}

// Only a segment's first block can be found without decoding the others.
ConsensusDistance measure_whole_gaps(const Schedule& schedule, Backend& backend,
                                     const RoundPlan& pass) {
  const auto segments = schedule.segments(*pass.mix);
  ConsensusDistance gaps{0, std::vector<double>(pass.inputs.size())};
  DiffReader reader;
  for (std::size_t at = 0; at < segments.size(); at += 1 + segments.size() / kSampleWindows) {
    const Block& block = segments[at].blocks[0];
    std::vector<float> own(block.count);
    backend.read_published(own, block.flat);
    gaps.weights += squared_distance(own, nullptr);
    for (std::size_t i = 0; i < pass.inputs.size(); ++i) {
      const MixInput& input = pass.inputs[i];
      std::vector<float> theirs(block.count);
      if (input.diff != nullptr) {
        reader.open(*segments[at].codec, segments[at].blocks.size(), input.segment(at));
        reader.add_to(theirs, 0);
      }
      gaps.inputs[i] +=
          squared_distance(own, input.diff != nullptr ? theirs.data() : input.flat + block.flat);
    }
  }
  return gaps;
}

std::optional<std::string> DivergenceWatch::check(const Compression& compression,
                                                  const ConsensusDistance& sample) {
  const double weights = sample.weights;
  const double gaps = std::accumulate(sample.inputs.begin(), sample.inputs.end(), 0.0) /
                      static_cast<double>(sample.inputs.size());
  const double distance = std::sqrt(gaps);
  if (gaps <= kLargeShare * kLargeShare * weights) {
    mark_ = growth_ = 0;
    return std::nullopt;
  }
  mark_ = mark_ == 0 ? distance : std::min(mark_, distance);
  if (distance < mark_ * std::max(kFirstGrowth, kFurtherGrowth * growth_)) return std::nullopt;
  growth_ = distance / mark_;
  const double gamma =
      compression.gamma > 0 ? compression.gamma : compression.codecs()[0].traits().gamma;
  return cat(std::setprecision(2), "disagreement keeps growing: this peer's distance from its ",
             "neighbours has grown ", growth_, " times, and is ",
             std::sqrt(gaps / (weights + 1e-300)),
             " times the size of its weights. choco is likely to diverge. Lower gamma (now ", gamma,
             ") or the learning rate, or choose a finer codec.");
}

}  // namespace rumor
