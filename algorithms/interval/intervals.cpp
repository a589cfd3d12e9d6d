#include "algorithms/interval/intervals.h"

#include <algorithm>

namespace rumor {
namespace {

constexpr std::size_t kMostProbeBytes = std::size_t{256} << 10;

std::size_t encoded_model_bytes(const EngineContext& context) {
  std::size_t bytes = 0;
  for (const Segment& segment : context.schedule.all_segments()) bytes += segment.max_bytes;
  return bytes;
}

}  // namespace

std::size_t interval_for(double rounds) {
  return *std::find_if(kIntervals.begin(), kIntervals.end() - 1,
                       [=](std::size_t it) { return static_cast<double>(it) >= rounds; });
}

void send_probe(const EngineContext& context, Rank neighbour, Outbox& outbox) {
  const std::size_t bytes = std::min(encoded_model_bytes(context), kMostProbeBytes);
  if (bytes >= kLeastTimedBytes)
    outbox.push_back({neighbour, Probe{{zeroed_floats(bytes / sizeof(float))}}});
}

double seconds_for_model(const EngineContext& context, const Probe& probe) {
  return probe.seconds * static_cast<double>(encoded_model_bytes(context)) /
         static_cast<double>(std::max(total_size(probe.payload), kLeastTimedBytes));
}

}  // namespace rumor
