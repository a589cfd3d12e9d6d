#include <rumor/error.h>
#include <rumor/sampler.h>

#include "algorithms/sampling/samplers.h"
#include "core/util/text.h"

namespace rumor {

std::vector<std::size_t> Sampler::next(std::size_t count) {
  std::vector<std::size_t> samples;
  with_engine_(
      [&](Samplers& samplers, const DataSet& data) { samples = samplers.next(data, count); });
  return samples;
}

std::uint64_t Sampler::epoch() const {
  std::uint64_t epoch = 0;
  with_engine_([&](Samplers& samplers, const DataSet& data) { epoch = samplers.epoch(data); });
  return epoch;
}

std::uint64_t Sampler::share() const {
  std::uint64_t share = 0;
  with_engine_([&](Samplers& samplers, const DataSet& data) { share = samplers.share(data); });
  return share;
}

std::uint64_t Sampler::position() const {
  std::uint64_t position = 0;
  with_engine_(
      [&](Samplers& samplers, const DataSet& data) { position = samplers.position(data); });
  return position;
}

void Sampler::seek(std::uint64_t position) {
  if (position >= kMaxCount / 2)
    throw InvalidArgument(
        cat("the position is ", position, ", but must be below ", kMaxCount / 2, "."));
  with_engine_([&](Samplers& samplers, const DataSet& data) { samplers.seek(data, position); });
}

}  // namespace rumor
