#include "core/backend/cpu/block_kernel.h"

#include <algorithm>

#include "core/backend/cpu/loops.h"

namespace rumor::cpu {

void BlockKernel::mix(const Segment& segment, std::size_t index, const RoundPlan& plan) {
  open(segment, index, plan, true);
  for (const Block& block : segment.blocks) {
    if (has_minmax_kernel(block)) {
      const MinMaxBlock minmax = open_minmax(block);
      mix_minmax(minmax);
      copies_->live.write(block, minmax.x, buffers_);
      continue;
    }
    update_replicas(block);
    const auto x = copies_->live.open(block, buffers_);
    mix_block(block, x);
    copies_->live.write(block, x, buffers_);
  }
}

std::size_t BlockKernel::publish(const Segment& segment, std::size_t index, const RoundPlan& plan,
                                 bool mixes, std::byte* out) {
  open(segment, index, plan, mixes);
  SegmentWriter writer(*codec_, segment.blocks.size(), out);
  for (const Block& block : segment.blocks) {
    const Published outcome = sends_weights()            ? publish_weights(block, writer)
                              : has_minmax_kernel(block) ? publish_minmax_diff(block, writer)
                                                         : publish_diff(block, writer);
    has_withheld_ = has_withheld_ || outcome == Published::kWithheld;
    if (outcome == Published::kNonFinite)
      non_finite_ = std::min(block.tensor, non_finite_.value_or(SIZE_MAX));
  }
  return writer.size();
}

std::size_t BlockKernel::predict_diff(const Segment& segment, std::size_t index,
                                      const RoundPlan& plan, std::byte* out) {
  open(segment, index, plan, true);
  SegmentWriter writer(*codec_, segment.blocks.size(), out);
  for (const Block& block : segment.blocks) {
    update_replica_copies(block);
    const auto x = room(block.count);
    copies_->live.copy(block, x, buffers_);
    const float* p = Copies::part(copies_->published, block).data();
    if (mix_and_diff(x, false, p, pulls_, x.data(), 0)) {
      writer.add(x, block.context(plan.encoding, *codec_));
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
  minmax_bits_ =
      rule_->has_fused_kernels() ? codec_->kernel(0).value_or(Kernel()).minmax_bits() : 0;
  const auto inputs = inputs_ = mixes ? plan.inputs : std::span<const MixInput>();
  pulls_.resize(inputs.size());
  minmax_pulls_.resize(inputs.size());
  readers_.resize(std::max(readers_.size(), inputs.size()));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    pulls_[i].weight = rule_->pull_scale(segment) * inputs[i].weight;
    if (inputs[i].diff != nullptr) {
      readers_[i].open(*codec_, segment.blocks.size(), inputs[i].segment(index));
    }
  }
}

bool BlockKernel::has_minmax_kernel(const Block& block) const {
  return minmax_bits_ > 0 && MinMaxBlock::takes(block.count, inputs_.size());
}

MinMaxBlock BlockKernel::open_minmax(const Block& block) {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const std::byte* diff = inputs_[i].diff != nullptr ? readers_[i].next(block.count) : nullptr;
    if (diff != nullptr) readers_[i].pass(codec_->max_bytes(block.count));
    minmax_pulls_[i] = {Copies::part(copies_->replicas[inputs_[i].replica], block).data(),
                        pulls_[i].weight, diff};
  }
  return {copies_->live.open(block, buffers_), Copies::part(copies_->published, block).data(),
          minmax_pulls_, minmax_bits_, block.ahead};
}

// Brings the next block of each replica up to date, and points `pulls_` at them.
void BlockKernel::update_replicas(const Block& block) {
  if (sends_weights()) return update_replica_copies(block);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const auto replica = Copies::part(copies_->replicas[inputs_[i].replica], block);
    if (inputs_[i].diff != nullptr) readers_[i].add_to(replica, block.ahead);
    pulls_[i].replica = replica.data();
  }
}

// Like `update_replicas`, but on temporary copies. Without replicas, it decodes the neighbours'
// weights into them.
void BlockKernel::update_replica_copies(const Block& block) {
  const auto all = at_least(replica_copies_, inputs_.size() * block.count);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const auto copy = all.subspan(i * block.count, block.count);
    if (!sends_weights()) {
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

void BlockKernel::run_ops(std::span<const BlockOp> ops, const Block& block, std::span<float> x) {
  const auto values_of = [&](Operand operand) {
    if (operand.array == kLive.array) return x;
    if (operand.array == kPublished.array) return Copies::part(copies_->published, block);
    if (operand.array == kPull.array) return room(block.count);
    const std::size_t start = (operand.array - kFirstState) * copies_->published.as<float>().size();
    return plan_->rule_states.subspan(start + block.flat, block.count);
  };
  for (const auto [target, first, second] : ops) {
    const std::span<float> out = values_of(target);
    const float* a = values_of(first).data();
    if (second) {
      const float* b = values_of(*second).data();
      for (std::size_t i = 0; i < out.size(); ++i)
        out[i] = first.factor * a[i] + second->factor * b[i];
    } else {
      for (std::size_t i = 0; i < out.size(); ++i) out[i] = first.factor * a[i];
    }
    // State that is not finite would poison the weights again after every rollback.
    if (target.array >= kFirstState && !all_finite(out)) std::ranges::fill(out, 0.0F);
  }
}

void BlockKernel::mix_block(const Block& block, std::span<float> x) {
  const float* p = Copies::part(copies_->published, block).data();
  if (rule_->has_plain_mix() || !plan_->pulls || pulls_.empty()) {
    return cpu::mix(x, p, pulls_, block.ahead);
  }
  const auto pull = room(block.count);
  std::ranges::fill(pull, 0.0F);
  cpu::mix(pull, p, pulls_, block.ahead);
  run_ops(rule_->mix, block, x);
}

bool BlockKernel::is_jump(std::span<const float> diff) const {
  return plan_->jump_limit < INFINITY && find_range(diff).passes(plan_->jump_limit);
}

// If the block is not finite or is withheld, this sends the last published weights again.
Published BlockKernel::publish_weights(const Block& block, SegmentWriter& writer) {
  update_replicas(block);
  const auto p = Copies::part(copies_->published, block);
  const auto x = copies_->live.open(block, buffers_);
  mix_block(block, x);
  run_ops(rule_->before_send, block, x);
  const bool finite = all_finite(x);
  if (!finite) std::ranges::copy(p, x.begin());
  const auto diff = room(block.count);
  std::ranges::transform(x, p, diff.begin(), std::minus());
  const bool withholds = is_jump(diff);
  const std::byte* encoded = writer.add_and_remember(withholds ? p : x, block, plan_->encoding);
  std::ranges::fill(p, 0.0F);
  if (encoded != nullptr) codec_->decode_add(encoded, p, block.ahead);
  if (finite && !withholds) run_ops(rule_->after_send, block, x);
  copies_->live.write(block, x, buffers_);
  if (withholds) return Published::kWithheld;
  return finite ? Published::kSent : Published::kNonFinite;
}

Published BlockKernel::publish_diff(const Block& block, SegmentWriter& writer) {
  update_replicas(block);
  const auto p = Copies::part(copies_->published, block);
  const auto x = copies_->live.open(block, buffers_);
  std::span<const Pull> pulls = pulls_;
  if (!rule_->has_fused_kernels()) {
    mix_block(block, x);
    run_ops(rule_->before_send, block, x);
    pulls = {};
  }
  const auto diff = room(block.count);
  const bool keeps_x = !rule_->drops_codec_error();
  if (!mix_and_diff(x, keeps_x, p.data(), pulls, diff.data(), block.ahead)) {
    writer.skip();
    copies_->live.write(block, p, buffers_);
    return Published::kNonFinite;
  }
  if (is_jump(diff)) {
    writer.skip();
    std::ranges::transform(p, diff, x.begin(), std::plus());
    copies_->live.write(block, x, buffers_);
    return Published::kWithheld;
  }
  if (const std::byte* encoded = writer.add_and_remember(diff, block, plan_->encoding))
    codec_->decode_add(encoded, p, block.ahead);
  if (keeps_x) run_ops(rule_->after_send, block, x);
  copies_->live.write(block, keeps_x ? x : p, buffers_);
  return Published::kSent;
}

Published BlockKernel::publish_minmax_diff(const Block& block, SegmentWriter& writer) {
  const MinMaxBlock minmax = open_minmax(block);
  const Published outcome =
      publish_minmax(minmax, rule_->drops_codec_error(), plan_->jump_limit, writer.end());
  if (outcome == Published::kSent) {
    writer.reserve(codec_->max_bytes(block.count));
  } else {
    writer.skip();
  }
  copies_->live.write(block, minmax.x, buffers_);
  return outcome;
}

}  // namespace rumor::cpu
