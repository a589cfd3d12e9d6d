#include "core/backend/cpu/turn_kernel.h"

#include <algorithm>

namespace rumor::cpu {
namespace {

// Returns whether the block may take its outer step.
bool check_progress(const TurnBlock& arrays, std::size_t tensor, float jump_limit,
                    RoundResult& result) {
  const float progress = largest_progress(arrays);
  if (!(progress <= kValueLimit)) {
    result.non_finite = std::min(tensor, result.non_finite.value_or(SIZE_MAX));
    return false;
  }
  result.has_withheld = result.has_withheld || progress > jump_limit;
  return progress <= jump_limit;
}

}  // namespace

std::size_t TurnKernel::offer(const Segment& segment, const OfferPlan& plan, std::byte* out,
                              RoundResult& result) {
  std::optional<SegmentWriter> writer;
  if (plan.reference) writer.emplace(*segment.codec, segment.blocks.size(), out);
  for (const Block& block : segment.blocks) {
    const TurnBlock arrays = open(block, plan.reference, plan.rule_states);
    const std::span<float> diff = at_least(values_, block.count);
    if (plan.step && check_progress(arrays, block.tensor, plan.jump_limit, result)) {
      take_outer_step(arrays, *plan.step, diff.data());
    } else if (writer) {
      std::transform(arrays.published, arrays.published + block.count, arrays.reference,
                     diff.begin(), std::minus());
    }
    copies_->live.write(block, arrays.x, buffers_);
    if (writer) writer->add(diff, block.context(plan.encoding, *segment.codec));
  }
  return writer ? writer->size() : 0;
}

void TurnKernel::exchange(const Segment& segment, std::size_t index, const ExchangePlan& plan) {
  const BlockCodec& codec = *segment.codec;
  const unsigned bits = codec.kernel(0).value_or(Kernel()).minmax_bits();
  ours_.open(codec, segment.blocks.size(), {&(*plan.ours)[index], 1});
  theirs_.open(codec, segment.blocks.size(), plan.theirs.segment(index));
  for (const Block& block : segment.blocks) {
    const TurnBlock arrays = open(block, plan.reference, plan.rule_states);
    const std::byte* own = ours_.take(block.count).data();
    const std::byte* other = theirs_.take(block.count).data();
    if (own != nullptr && other != nullptr && bits > 0 && block.count <= kDefaultBlock) {
      exchange_minmax(arrays, plan, bits, own, other);
    } else {
      const std::span<float> both = at_least(values_, 2 * block.count);
      std::ranges::fill(both, 0.0F);
      if (own != nullptr) codec.decode_add(own, both.first(block.count), 0);
      if (other != nullptr) codec.decode_add(other, both.last(block.count), 0);
      exchange_values(arrays, plan, both.data(), &both[block.count]);
    }
    copies_->live.write(block, arrays.x, buffers_);
  }
}

TurnBlock TurnKernel::open(const Block& block, std::optional<std::size_t> reference,
                           std::span<float> momentum) {
  return {copies_->live.open(block, buffers_), Copies::part(copies_->published, block).data(),
          &momentum[block.flat],
          reference ? Copies::part(copies_->replicas[*reference], block).data() : nullptr,
          block.ahead};
}

}  // namespace rumor::cpu
