#include "algorithms/allreduce/remainder.h"

namespace rumor {

bool needs_remainder(const Schedule& schedule, const BlockCodec& codec) {
  const CodecTraits& traits = codec.traits();
  return traits.memory == CodecTraits::Memory::kNone &&
         traits.combine == CodecTraits::Combine::kRecode &&
         traits.bits != schedule.exact().traits().bits;
}

void add_passage(const Schedule& schedule, const Segment& segment, const Passage& passage,
                 const Agreed& agreed, std::span<float> remainder) {
  std::vector<float> mean;
  const auto add_sum = [&](std::span<const PartialAggregate> aggregates, double sign) {
    if (aggregates.empty()) return;
    MeanReader reader(schedule, segment, aggregates, agreed);
    const auto factor = static_cast<float>(sign * static_cast<double>(reader.peers()));
    for (const Block& block : segment.blocks) {
      mean.resize(block.count);
      reader.read(block, mean);
      float* kept = &remainder[block.flat];
      for (std::size_t i = 0; i < mean.size(); ++i)
        kept[i] = limited(kept[i] + factor * limited(mean[i]));
    }
  };
  std::vector<PartialAggregate> sent;
  unpack_aggregates(passage.sent, sent);
  add_sum(passage.children, 1);
  add_sum(sent, -1);
}

}  // namespace rumor
