#include "core/backend/schedule.h"

#include <utility>

namespace rumor {
namespace {

void append(std::vector<Segment>& phase, const BlockCodec& codec, std::size_t codec_index,
            const Block& block) {
  // A sparse codec fits very many blocks into one segment's bytes. This limit keeps enough segments
  // for the threads to share.
  constexpr std::size_t kMostBlocks = 1024;
  const std::size_t bytes = codec.max_bytes(block.count);
  if (phase.empty() || phase.back().codec != &codec ||
      phase.back().max_bytes + bytes >= BytesPool::kSlabBytes ||
      phase.back().blocks.size() == kMostBlocks) {
    phase.push_back({&codec, codec_index});
  }
  Segment& segment = phase.back();
  const bool new_presence_byte = segment.blocks.size() % 8 == 0;
  segment.max_bytes += bytes + (new_presence_byte ? 1 : 0);
  segment.blocks.push_back(block);
}

}  // namespace

Schedule::Schedule(Layout layout, Compression compression, std::size_t interval,
                   std::vector<Layout> shares)
    : layout_(std::move(layout)),
      shares_(std::move(shares)),
      compression_(std::move(compression)),
      adaptive_(interval == 0),
      interval_(adaptive_ ? 1 : interval),
      phases_(cut(interval_, state_size_)) {}

std::vector<Schedule::Phase> Schedule::cut(std::size_t interval, std::size_t& state_size) const {
  if (shares_.empty()) return cut(layout_, interval, state_size);
  std::vector<Phase> phases;
  std::size_t first_tensor = 0;
  std::size_t first_value = 0;
  for (const Layout& share : shares_) {
    std::vector<Phase> own = cut(share, interval, state_size);
    phases.resize(own.size());
    for (std::size_t phase = 0; phase < own.size(); ++phase) {
      for (Segment& segment : own[phase]) {
        for (Block& block : segment.blocks) {
          block.tensor += first_tensor;
          block.flat += first_value;
        }
        phases[phase].push_back(std::move(segment));
      }
    }
    first_tensor += share.tensors().size();
    first_value += share.flat_size();
  }
  return phases;
}

std::vector<Schedule::Phase> Schedule::cut(const Layout& layout, std::size_t interval,
                                           std::size_t& state_size) const {
  const bool has_float_steps = is_float_step(0);
  std::vector<Phase> phases(has_float_steps ? 2 * interval : interval);
  const std::vector<std::size_t> chosen = compression_.assign(layout);
  std::size_t index = 0;
  for (std::size_t number = 0; number < compression_.codecs().size(); ++number) {
    const Codec& codec = compression_.codecs()[number];
    for (std::size_t weight = 0; weight < chosen.size(); ++weight) {
      if (chosen[weight] != number) continue;
      const std::size_t tensor = layout.weights()[weight];
      const TensorInfo& info = layout[tensor];
      std::vector<Block> blocks = cut_blocks(codec, tensor, info.count, info.flat,
                                             info.shape.size() > 1 ? info.shape[0] : 1);
      state_size = place_states(codec.blocks(), blocks, state_size);
      for (Block& block : blocks) {
        // Prefetching a whole long block ahead would push the data out of the cache before its use.
        block.ahead = block.count <= 4 * kDefaultBlock ? block.count * interval : kDefaultBlock;
        const std::size_t phase = index++ % interval;
        append(phases[phase], codec.blocks(), number, block);
        if (has_float_steps) append(phases[interval + phase], exact(), SIZE_MAX, block);
      }
    }
  }
  return phases;
}

const Schedule::Phase& Schedule::phase(Slice slice) const {
  const std::size_t interval = interval_of(slice);
  const std::size_t index = slice.round % interval + (is_float_step(slice.round) ? interval : 0);
  if (interval == interval_) return phases_[index];
  const std::scoped_lock lock(mutex_);
  std::vector<Phase>& phases = other_phases_[interval];
  if (std::size_t state_size = 0; phases.empty()) phases = cut(interval, state_size);
  return phases[index];
}

bool Schedule::is_float_step(std::uint64_t round) const {
  return compression_.float_steps > 0 && round <= compression_.float_steps;
}

bool Schedule::is_valid_diff(Slice slice, const Payload& payload, const PartEnds& ends,
                             Portion portion) const {
  std::span<const Segment> expected = segments(slice);
  const std::size_t parts = count_parts(payload, ends);
  if (portion == Portion::kAll ? parts != expected.size() : parts > expected.size()) return false;
  if (portion == Portion::kRest) expected = expected.last(parts);
  for (std::size_t i = 0; i < parts; ++i) {
    if (!is_valid_segment(*expected[i].codec, expected[i].blocks, pieces_of(payload, ends, i))) {
      return false;
    }
  }
  return true;
}

}  // namespace rumor
