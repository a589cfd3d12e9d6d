#include "core/codec/codec.h"

#include <rumor/error.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/backend/cpu/loops.h"
#include "core/codec/builtin/registry.h"
#include "core/codec/segment.h"
#include "core/util/float_mode.h"
#include "core/util/text.h"

namespace rumor {
namespace {

constexpr std::int64_t kMaxBlock = std::int64_t{1} << 30;

std::string explain_misfit(const CodecTraits& traits, CodecUse use) {
  if (use == CodecUse::kPairs) {
    return "pairwise would diverge with a codec that loses so much. Use minmax4 or minmax3, and a "
           "longer interval to send less.";
  }
  const char* need =
      use == CodecUse::kKeepError
          ? "choco needs a codec whose error is smaller than its input"
          : "low_precision needs a codec that loses very little, and this one loses too much";
  if (traits.gamma > 0) {
    return cat(need, ". Use it with the algorithm ", traits.gamma < 1 ? "" : "pairwise, ",
               "choco or allreduce.");
  }
  return cat(need, ". Use it with the algorithm allreduce",
             traits.instead.empty() ? "" : cat(", or ", traits.instead, " with choco"), ".");
}

}  // namespace

std::size_t BlockCodec::decode(const std::byte* block, std::span<float> target) const {
  alignas(64) std::array<float, kDefaultBlock> near;
  const auto sums = target.size() <= near.size() ? std::span(near).first(target.size()) : target;
  std::ranges::fill(sums, 0.0F);
  const std::size_t bytes = decode_add(block, sums, 0);
  if (sums.data() != target.data()) cpu::replace(sums, target);
  return bytes;
}

Codec::Codec(std::string_view spec, CodecUse use, const ExtraCodecs* extra) {
  CodecSpec options(spec, use);
  blocks_ = make_block_codec(options, extra);
  block_ = traits().block;
  if (!traits().block_is_fixed) {
    block_ = options.take_integer("block", static_cast<std::int64_t>(block_), 0, kMaxBlock);
  }
  spec_ = options.finish();
  options_ = options.defaults();
  if (!suits(use)) options.refuse(explain_misfit(traits(), use));
}

bool Codec::suits(CodecUse use) const {
  if (use == CodecUse::kDropError) return traits().fine;
  if (use == CodecUse::kPairs) return traits().gamma >= 1;
  return use != CodecUse::kKeepError || traits().gamma > 0;
}

std::size_t Codec::max_bytes(std::size_t count) const {
  if (count == 0) return 0;
  const std::size_t size = std::min(block_size(count), count);
  const std::size_t blocks = (count - 1) / size + 1;
  return presence_bytes(blocks) + blocks * blocks_->max_bytes(size);
}

std::size_t Codec::state_size(std::size_t count, std::size_t rows) const {
  std::vector<Block> blocks = cut_blocks(*this, 0, count, 0, rows);
  return place_states(*blocks_, blocks, 0);
}

std::size_t Codec::encode(std::span<const float> values, std::size_t rows,
                          const EncodeContext& context, std::byte* out) const {
  const IeeeMode ieee;
  std::vector<Block> blocks = cut_blocks(*this, 0, values.size(), 0, rows);
  place_states(*blocks_, blocks, 0);
  SegmentWriter writer(*blocks_, blocks.size(), out);
  for (const Block& block : blocks) {
    const auto part = values.subspan(block.offset, block.count);
    if (!cpu::all_finite(part)) {
      const auto bad = std::ranges::find_if(values, [](float it) { return !std::isfinite(it); });
      throw InvalidArgument(cat("value ", bad - values.begin(), " is ", *bad,
                                ". Only finite values can be encoded."));
    }
    writer.add_and_remember(part, block, context);
  }
  return writer.size();
}

void Codec::check(std::span<const std::byte> payload, std::size_t count) const {
  if (!is_valid_segment(*blocks_, cut_blocks(*this, 0, count, 0), Payload{borrow(payload)})) {
    throw InvalidArgument(cat("these ", payload.size(), " bytes are not ", count,
                              " values in the codec ", spec_, "."));
  }
}

void Codec::decode(std::span<const std::byte> payload, std::span<float> values) const {
  const IeeeMode ieee;
  check(payload, values.size());
  const std::vector<Block> blocks = cut_blocks(*this, 0, values.size(), 0);
  const std::byte* next = payload.data() + presence_bytes(blocks.size());
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    const auto part = values.subspan(blocks[index].offset, blocks[index].count);
    if (is_present(payload.data(), index)) {
      next += blocks_->decode(next, part);
    } else {
      std::ranges::fill(part, 0.0F);
    }
  }
  cpu::fence();
}

}  // namespace rumor
