#include "core/segment.h"

#include <rumor/error.h>

#include <algorithm>
#include <utility>

#include "core/text.h"

namespace rumor {

std::vector<Block> cut_blocks(const Codec& codec, std::size_t tensor, std::size_t count,
                              std::size_t flat, std::size_t rows) {
  constexpr std::size_t kLongest = std::size_t{1} << 30;
  const std::size_t size = codec.block_size(count);
  if (size > kLongest) {
    throw InvalidArgument(cat("the codec ", codec.spec(), " makes one block of a tensor of ", count,
                              " values; the limit is ", kLongest, ". Set a block size."));
  }
  std::vector<Block> blocks;
  if (count > 0) blocks.reserve((count - 1) / size + 1);
  for (std::size_t offset = 0; offset < count; offset += size) {
    blocks.push_back(
        {tensor, offset, std::min(size, count - offset), flat + offset, size >= count ? rows : 1});
  }
  return blocks;
}

std::size_t place_states(const BlockCodec& codec, std::span<Block> blocks, std::size_t start) {
  for (Block& block : blocks) {
    block.state = std::exchange(start, start + codec.state_size(block.count, block.rows));
  }
  return start;
}

std::size_t max_segment_bytes(const BlockCodec& codec, std::span<const Block> blocks) {
  std::size_t bytes = presence_bytes(blocks.size());
  for (const Block& block : blocks) bytes += codec.max_bytes(block.count);
  return bytes;
}

bool is_valid_segment(const BlockCodec& codec, std::span<const Block> blocks,
                      std::span<const std::byte> segment) {
  const std::size_t presence = presence_bytes(blocks.size());
  if (segment.size() < presence) return false;
  std::span<const std::byte> rest = segment.subspan(presence);
  for (std::size_t index = 0; index < presence * 8; ++index) {
    if (!is_present(segment.data(), index)) continue;
    if (index >= blocks.size()) return false;
    const auto size = codec.measure(rest, blocks[index].count);
    if (!size) return false;
    rest = rest.subspan(*size);
  }
  return rest.empty();
}

void add_segment(const BlockCodec& codec, std::span<const Block> blocks, const std::byte* segment,
                 float* flat) {
  SegmentReader reader(codec, blocks.size(), segment);
  for (const Block& block : blocks) reader.add_to({flat + block.flat, block.count}, block.ahead);
}

SegmentWriter::SegmentWriter(const BlockCodec& codec, std::size_t blocks, std::byte* out)
    : codec_(&codec), out_(out), size_(presence_bytes(blocks)) {
  std::fill_n(out, size_, std::byte{0});
}

const std::byte* SegmentWriter::add(std::span<const float> values, const Site& site) {
  const std::size_t written = codec_->encode(values, site, out_ + size_);
  if (written > 0) return reserve(written);
  skip();
  return nullptr;
}

const std::byte* SegmentWriter::add_and_remember(std::span<const float> values, const Block& block,
                                                 const Turn& turn) {
  const std::byte* encoded = add(values, turn.site_of(*codec_, block));
  if (encoded != nullptr) codec_->remember(encoded, block.count, turn.state_of(*codec_, block));
  return encoded;
}

std::byte* SegmentWriter::reserve(std::size_t bytes) {
  mark_present(out_, index_++);
  return out_ + std::exchange(size_, size_ + bytes);
}

void SegmentReader::add_to(std::span<float> target, std::size_t ahead) {
  if (is_present(presence_, index_++)) next_ += codec_->decode_add(next_, target, ahead);
}

const std::byte* SegmentReader::add_agreed(std::span<const float> agreed, std::span<float> target) {
  if (!is_present(presence_, index_++)) return nullptr;
  return std::exchange(next_, next_ + codec_->decode_agreed(next_, agreed, target));
}

std::span<const std::byte> SegmentReader::take(std::size_t count, const std::byte* end) {
  if (!is_present(presence_, index_++)) return {};
  const std::span block(next_, codec_->measure({next_, end}, count).value_or(0));
  next_ += block.size();
  return block;
}

}  // namespace rumor
