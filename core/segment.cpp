#include "core/segment.h"

#include <algorithm>

namespace rumor {

std::vector<Block> cut_blocks(const Codec& codec, std::size_t tensor, std::size_t count,
                              std::size_t flat) {
  const std::size_t size = codec.block_size(count);
  std::vector<Block> blocks;
  for (std::size_t offset = 0; offset < count; offset += size) {
    blocks.push_back({tensor, offset, std::min(size, count - offset), flat + offset});
  }
  return blocks;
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

const std::byte* SegmentWriter::add(std::span<const float> values) {
  const std::size_t index = index_++;
  std::byte* block = out_ + size_;
  const std::size_t written = codec_->encode(values, block);
  if (written == 0) return nullptr;
  mark_present(out_, index);
  size_ += written;
  return block;
}

void SegmentReader::add_to(std::span<float> target, std::size_t ahead) {
  if (is_present(presence_, index_++)) next_ += codec_->decode_add(next_, target, ahead);
}

}  // namespace rumor
