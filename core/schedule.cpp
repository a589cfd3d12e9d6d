#include "core/schedule.h"

#include <utility>

#include "core/float_mode.h"

namespace rumor {

Schedule::Schedule(Layout layout, Codec codec, std::size_t interval)
    : layout_(std::move(layout)), codec_(std::move(codec)), phases_(interval) {
  std::size_t index = 0;
  for (const std::size_t tensor : layout_.weights()) {
    const TensorInfo& info = layout_[tensor];
    for (Block& block : cut_blocks(codec_, tensor, info.count, info.flat)) {
      // A long block would push what is fetched for the next one out of the cache.
      block.ahead =
          block.count <= 4 * Codec::kDefaultBlock ? block.count * interval : Codec::kDefaultBlock;
      std::vector<Segment>& phase = phases_[index++ % interval];
      const std::size_t bytes = codec_.blocks().max_bytes(block.count);
      if (phase.empty() || phase.back().max_bytes + bytes >= BytesPool::kSlabBytes) {
        phase.emplace_back();
      }
      Segment& segment = phase.back();
      const bool new_presence_byte = segment.blocks.size() % 8 == 0;
      segment.max_bytes += bytes + (new_presence_byte ? 1 : 0);
      segment.blocks.push_back(block);
    }
  }
}

bool Schedule::is_valid_diff(std::uint64_t round, const Payload& diff) const {
  const auto expected = segments(round);
  if (diff.size() != expected.size()) return false;
  for (std::size_t i = 0; i < diff.size(); ++i) {
    if (!is_valid_segment(codec_.blocks(), expected[i].blocks, diff[i].as())) return false;
  }
  return true;
}

void Schedule::add_diff(std::uint64_t round, const Payload& diff, std::span<float> flat) const {
  const IeeeMode ieee;
  for (std::size_t i = 0; i < diff.size(); ++i) {
    add_segment(codec_.blocks(), segments(round)[i].blocks, diff[i].data(), flat.data());
  }
}

}  // namespace rumor
