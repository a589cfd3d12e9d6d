#include "core/cpu/sweep.h"

#include <algorithm>

namespace rumor::cpu {
namespace {

unsigned grid_bits_of(const BlockCodec& codec) {
  const std::optional<Kernel> kernel = codec.kernel(0);
  if (kernel && kernel->kind == Kernel::kMinMax8) return 8;
  return kernel && kernel->kind == Kernel::kMinMax4 ? 4 : 0;
}

}  // namespace

void Sweep::mix(const Segment& segment, std::size_t index, const Pass& pass) {
  open(segment, index, pass.inputs);
  for (const Block& block : segment.blocks) {
    if (is_on_grid(block)) {
      const GridBlock grid = open_on_grid(block);
      mix_on_grid(grid);
      copies_->live.write(block, grid.x, buffers_);
      continue;
    }
    update_replicas(block);
    const auto x = copies_->live.open(block, buffers_);
    cpu::mix(x, Copies::part(copies_->published, block).data(), pulls_, block.ahead);
    copies_->live.write(block, x, buffers_);
  }
}

std::size_t Sweep::publish(const Segment& segment, std::size_t index, const Pass& pass, bool mixes,
                           std::byte* out) {
  open(segment, index, mixes ? pass.inputs : std::span<const MixInput>());
  SegmentWriter writer(*codec_, segment.blocks.size(), out);
  for (const Block& block : segment.blocks) {
    const bool finite = is_on_grid(block) && !keeps_ ? publish_block_on_grid(block, writer)
                                                     : publish_block(block, pass.turn(), writer);
    if (!finite) non_finite_ = std::min(block.tensor, non_finite_.value_or(SIZE_MAX));
  }
  return writer.size();
}

std::size_t Sweep::foresee(const Segment& segment, std::size_t index, const Pass& pass,
                           std::byte* out) {
  open(segment, index, pass.inputs);
  SegmentWriter writer(*codec_, segment.blocks.size(), out);
  for (const Block& block : segment.blocks) {
    update_copies(block);
    const auto x = room(block.count);
    copies_->live.copy(block, x, buffers_);
    const float* p = Copies::part(copies_->published, block).data();
    if (mix_and_diff(x, false, p, pulls_, x.data(), 0)) {
      writer.add(x, pass.turn().site_of(*codec_, block));
    } else {
      writer.skip();
    }
  }
  return writer.size();
}

void Sweep::open(const Segment& segment, std::size_t index, std::span<const MixInput> inputs) {
  codec_ = segment.codec;
  grid_bits_ = grid_bits_of(*codec_);
  inputs_ = inputs;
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

bool Sweep::is_on_grid(const Block& block) const {
  return grid_bits_ > 0 && GridBlock::takes(block.count, inputs_.size());
}

GridBlock Sweep::open_on_grid(const Block& block) {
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
void Sweep::update_replicas(const Block& block) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const auto replica = Copies::part(copies_->replicas[inputs_[i].replica], block);
    if (inputs_[i].diff != nullptr) readers_[i].add_to(replica, block.ahead);
    pulls_[i].replica = replica.data();
  }
}

// The same on copies of them.
void Sweep::update_copies(const Block& block) {
  const auto all = at_least(stand_ins_, inputs_.size() * block.count);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const auto copy = all.subspan(i * block.count, block.count);
    std::ranges::copy(Copies::part(copies_->replicas[inputs_[i].replica], block), copy.begin());
    readers_[i].add_to(copy, 0);
    pulls_[i].replica = copy.data();
  }
}

bool Sweep::publish_block(const Block& block, const Turn& turn, SegmentWriter& writer) {
  update_replicas(block);
  const auto p = Copies::part(copies_->published, block);
  const auto diff = room(block.count);
  const auto x = copies_->live.open(block, buffers_);
  const bool finite = mix_and_diff(x, keeps_, p.data(), pulls_, diff.data(), block.ahead);
  if (!finite) {
    writer.skip();
  } else if (const std::byte* encoded = writer.add_and_remember(diff, block, turn)) {
    codec_->decode_add(encoded, p, block.ahead);
  }
  copies_->live.write(block, keeps_ && finite ? x : p, buffers_);
  return finite;
}

bool Sweep::publish_block_on_grid(const Block& block, SegmentWriter& writer) {
  const GridBlock grid = open_on_grid(block);
  const std::optional<std::size_t> bytes = publish_on_grid(grid, writer.end());
  if (bytes > 0) {
    writer.reserve(*bytes);
  } else {
    writer.skip();
  }
  copies_->live.write(block, grid.x, buffers_);
  return bytes.has_value();
}

}  // namespace rumor::cpu
