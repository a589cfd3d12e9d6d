#include "algorithms/drift.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <vector>

#include "core/text.h"

namespace rumor {
namespace {

constexpr std::uint64_t kRoundsASample = 8;
constexpr std::size_t kSampleWindows = 8;
constexpr std::size_t kSampleValues = 512;
constexpr double kLargeShare = 0.25;
constexpr double kFirstGrowth = 4;
constexpr double kFurtherGrowth = 1000;

}  // namespace

std::optional<std::string> DriftWatch::check(const Schedule& schedule, Backend& backend,
                                             std::span<const MixInput> inputs) {
  if (inputs.empty() || ++rounds_ % (kRoundsASample * schedule.interval()) != 0)
    return std::nullopt;
  const std::size_t size = schedule.layout().flat_size();
  std::vector<float> own(std::min(size, kSampleValues));
  std::vector<float> theirs(own.size());
  double weights = 0;
  double gaps = 0;
  for (std::size_t window = 0; window < kSampleWindows; ++window) {
    const std::size_t offset = (size - own.size()) * window / (kSampleWindows - 1);
    backend.read_published(own, offset);
    for (const MixInput& input : inputs) {
      backend.read_replica(input.replica, theirs, offset);
      for (std::size_t i = 0; i < own.size(); ++i) {
        const double gap = double{theirs[i]} - own[i];
        weights += double{own[i]} * own[i];
        gaps += gap * gap;
      }
    }
  }
  const double distance = std::sqrt(gaps / static_cast<double>(inputs.size()));
  if (gaps <= kLargeShare * kLargeShare * weights) {
    mark_ = growth_ = 0;
    return std::nullopt;
  }
  mark_ = mark_ == 0 ? distance : std::min(mark_, distance);
  if (distance < mark_ * std::max(kFirstGrowth, kFurtherGrowth * growth_)) return std::nullopt;
  growth_ = distance / mark_;
  const Compression& compression = schedule.compression();
  const double gamma =
      compression.gamma > 0 ? compression.gamma : compression.codecs()[0].traits().gamma;
  return cat(std::setprecision(2), "disagreement keeps growing: this peer's distance from its ",
             "neighbours has grown ", growth_, " times, and is ",
             std::sqrt(gaps / (weights + 1e-300)),
             " times the size of its weights. choco is likely to diverge. Lower gamma (now ", gamma,
             ") or the learning rate, or choose a finer codec.");
}

}  // namespace rumor
