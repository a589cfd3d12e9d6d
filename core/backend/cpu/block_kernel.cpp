#include "core/backend/cpu/block_kernel.h"

#include <algorithm>

#include "core/backend/cpu/loops.h"

namespace rumor::cpu {
namespace {

unsigned grid_bits_of(const BlockCodec& codec) {
  const std::optional<Kernel> kernel = codec.kernel(0);
  if (kernel && kernel->kind == Kernel::kMinMax8) return 8;
  return kernel && kernel->kind == Kernel::kMinMax4 ? 4 : 0;
}

}  // namespace

void BlockKernel::mix(const Segment& segment, std::size_t index, const RoundPlan& plan) {
  open(segment, index, plan, true);
  for (const Block& block : segment.blocks) {
    if (is_on_grid(block)) {
      const MinMaxBlock grid = open_on_grid(block);
      mix_minmax(grid);
      copies_->live.write(block, grid.x, buffers_);
      continue;
    }
    update_replicas(block);
    const auto x = copies_->live.open(block, buffers_);
    if (plan.correction.empty() || plan.publish) {
      cpu::mix(x, Copies::part(copies_->published, block).data(), pulls_, block.ahead);
    } else {
      mix_and_learn(block, x);
    }
    copies_->live.write(block, x, buffers_);
  }
}

std::size_t BlockKernel::publish(const Segment& segment, std::size_t index, const RoundPlan& plan,
                                 bool mixes, std::byte* out) {
  open(segment, index, plan, mixes);
  SegmentWriter writer(*codec_, segment.blocks.size(), out);
  for (const Block& block : segment.blocks) {
    const bool finite = plan.whole                     ? publish_whole_block(block, writer)
                        : is_on_grid(block) && !keeps_ ? publish_block_on_grid(block, writer)
                                                       : publish_block(block, writer);
    if (!finite) non_finite_ = std::min(block.tensor, non_finite_.value_or(SIZE_MAX));
  }
  return writer.size();
}

std::size_t BlockKernel::predict_diff(const Segment& segment, std::size_t index,
                                      const RoundPlan& plan, std::byte* out) {
  open(segment, index, plan, true);
  SegmentWriter writer(*codec_, segment.blocks.size(), out);
  for (const Block& block : segment.blocks) {
    update_copies(block);
    const auto x = room(block.count);
    copies_->live.copy(block, x, buffers_);
    const float* p = Copies::part(copies_->published, block).data();
    if (mix_and_diff(x, false, p, pulls_, x.data(), 0)) {
      writer.add(x, plan.turn().block_context(*codec_, block));
    } else {
      writer.skip();
    }
  }
  return writer.size();
}

void BlockKernel::open(const Segment& segment, std::size_t index, const RoundPlan& plan,
                       bool mixes) {
  plan_ = &plan;
  codec_ = segment.codec;
  grid_bits_ = plan.whole || !plan.correction.empty() ? 0 : grid_bits_of(*codec_);
  const auto inputs = inputs_ = mixes ? plan.inputs : std::span<const MixInput>();
  pulls_.resize(inputs.size());
  grid_pulls_.resize(inputs.size());
  readers_.resize(std::max(readers_.size(), inputs.size()));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    pulls_[i].weight = segment.gamma * inputs[i].weight;
    if (inputs[i].diff != nullptr) {
      readers_[i].open(*codec_, segment.blocks.size(), inputs[i].segment(index));
    }
  }
}

bool BlockKernel::is_on_grid(const Block& block) const {
  return grid_bits_ > 0 && MinMaxBlock::takes(block.count, inputs_.size());
}

MinMaxBlock BlockKernel::open_on_grid(const Block& block) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const std::byte* diff = inputs_[i].diff != nullptr ? readers_[i].next(block.count) : nullptr;
    if (diff != nullptr) readers_[i].pass(codec_->max_bytes(block.count));
    grid_pulls_[i] = {Copies::part(copies_->replicas[inputs_[i].replica], block).data(),
                      pulls_[i].weight, diff};
  }
  return {copies_->live.open(block, buffers_), Copies::part(copies_->published, block).data(),
          grid_pulls_, grid_bits_, block.ahead};
}

// Brings the next block of each replica up to date, and points `pulls_` at them.
void BlockKernel::update_replicas(const Block& block) {
  if (plan_->whole) return update_copies(block);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const auto replica = Copies::part(copies_->replicas[inputs_[i].replica], block);
    if (inputs_[i].diff != nullptr) readers_[i].add_to(replica, block.ahead);
    pulls_[i].replica = replica.data();
  }
}

// The same on copies of them, or in a whole pass on zeros.
void BlockKernel::update_copies(const Block& block) {
  const auto all = at_least(stand_ins_, inputs_.size() * block.count);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const auto copy = all.subspan(i * block.count, block.count);
    if (!plan_->whole) {
      std::ranges::copy(Copies::part(copies_->replicas[inputs_[i].replica], block), copy.begin());
    } else if (inputs_[i].diff == nullptr) {
      std::copy_n(inputs_[i].flat + block.flat, block.count, copy.begin());
    } else {
      std::ranges::fill(copy, 0.0F);
    }
    if (inputs_[i].diff != nullptr) readers_[i].add_to(copy, 0);
    pulls_[i].replica = copy.data();
  }
}

std::span<float> BlockKernel::open_corrected(const Block& block) {
  const auto x = copies_->live.open(block, buffers_);
  if (plan_->correction.empty()) return x;
  const float* correction = &plan_->correction[block.flat];
  for (std::size_t i = 0; i < x.size(); ++i) x[i] += RoundPlan::kLeak * correction[i];
  return x;
}

void BlockKernel::mix_and_learn(const Block& block, std::span<float> x) {
  const auto pull = room(block.count);
  std::ranges::fill(pull, 0.0F);
  cpu::mix(pull, Copies::part(copies_->published, block).data(), pulls_, block.ahead);
  const auto correction = plan_->correction.subspan(block.flat, block.count);
  const float gain = plan_->gain;
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] += pull[i];
    correction[i] = RoundPlan::kLeak * correction[i] + gain * pull[i];
  }
  // It would undo every rollback.
  if (!all_finite(correction)) std::ranges::fill(correction, 0.0F);
}

// A block that is not finite sends the last published weights again.
bool BlockKernel::publish_whole_block(const Block& block, SegmentWriter& writer) {
  update_replicas(block);
  const auto p = Copies::part(copies_->published, block);
  const auto x = open_corrected(block);
  cpu::mix(x, p.data(), pulls_, block.ahead);
  const bool finite = all_finite(x);
  if (!finite) std::ranges::copy(p, x.begin());
  const std::byte* encoded = writer.add_and_remember(x, block, plan_->turn());
  std::ranges::fill(p, 0.0F);
  if (encoded != nullptr) codec_->decode_add(encoded, p, block.ahead);
  copies_->live.write(block, x, buffers_);
  return finite;
}

bool BlockKernel::publish_block(const Block& block, SegmentWriter& writer) {
  update_replicas(block);
  const auto p = Copies::part(copies_->published, block);
  const auto diff = room(block.count);
  const auto x = open_corrected(block);
  const bool finite = mix_and_diff(x, keeps_, p.data(), pulls_, diff.data(), block.ahead);
  if (!finite) {
    writer.skip();
  } else if (const std::byte* encoded = writer.add_and_remember(diff, block, plan_->turn())) {
    codec_->decode_add(encoded, p, block.ahead);
  }
  copies_->live.write(block, keeps_ && finite ? x : p, buffers_);
  return finite;
}

bool BlockKernel::publish_block_on_grid(const Block& block, SegmentWriter& writer) {
  const MinMaxBlock grid = open_on_grid(block);
  const std::optional<std::size_t> bytes = publish_minmax(grid, writer.end());
  if (bytes > 0) {
    writer.reserve(*bytes);
  } else {
    writer.skip();
  }
  copies_->live.write(block, grid.x, buffers_);
  return bytes.has_value();
}

}  // namespace rumor::cpu
