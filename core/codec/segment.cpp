#include "core/codec/segment.h"

#include <rumor/error.h>

#include <algorithm>
#include <utility>

#include "core/util/text.h"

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

bool is_valid_segment(const BlockCodec& codec, std::span<const Block> blocks, Pieces segment) {
  if (PieceReader(segment).left() < presence_bytes(blocks.size())) return false;
  SegmentReader reader;
  reader.open(codec, blocks.size(), segment);
  return reader.check(blocks);
}

SegmentWriter::SegmentWriter(const BlockCodec& codec, std::size_t blocks, std::byte* out)
    : codec_(&codec), out_(out), size_(presence_bytes(blocks)) {
  std::fill_n(out, size_, std::byte{0});
}

const std::byte* SegmentWriter::add(std::span<const float> values, const BlockContext& context) {
  const std::size_t written = codec_->encode(values, context, out_ + size_);
  if (written > 0) return reserve(written);
  skip();
  return nullptr;
}

const std::byte* SegmentWriter::add_and_remember(std::span<const float> values, const Block& block,
                                                 const EncodeContext& context) {
  const std::byte* encoded = add(values, block.context(context, *codec_));
  if (encoded != nullptr)
    codec_->remember(encoded, block.count, block.state_in(context.states, *codec_));
  return encoded;
}

std::byte* SegmentWriter::reserve(std::size_t bytes) {
  mark_present(out_, index_++);
  return out_ + std::exchange(size_, size_ + bytes);
}

void SegmentReader::open(const BlockCodec& codec, std::size_t blocks, Pieces segment) {
  codec_ = &codec;
  reader_ = PieceReader(segment);
  presence_.resize(presence_bytes(blocks));
  reader_.copy(presence_.data(), presence_.size());
  index_ = 0;
}

void SegmentReader::add_to(std::span<float> target, std::size_t ahead) {
  if (const std::byte* block = next(target.size())) pass(codec_->decode_add(block, target, ahead));
}

const std::byte* SegmentReader::add_agreed(std::span<const float> agreed, std::span<float> target) {
  const std::byte* block = next(target.size());
  if (block != nullptr) pass(codec_->decode_agreed(block, agreed, target));
  return block;
}

std::span<const std::byte> SegmentReader::take(std::size_t count) {
  const Run run = view(count).value_or(Run());
  const std::size_t size = run.empty() ? 0 : codec_->measure(run, count).value_or(0);
  pass(size);
  return run.first(size);
}

bool SegmentReader::check(std::span<const Block> blocks) {
  for (const Block& block : blocks) {
    const std::optional<Run> run = view(block.count);
    if (!run) continue;
    const auto size = codec_->measure(*run, block.count);
    if (!size) return false;
    pass(*size);
  }
  for (; index_ < 8 * presence_.size(); ++index_) {
    if (is_present(presence_.data(), index_)) return false;
  }
  return reader_.left() == 0;
}

std::optional<SegmentReader::Run> SegmentReader::view(std::size_t count) {
  if (!is_present(presence_.data(), index_++)) return std::nullopt;
  const Run here = reader_.here();
  const std::size_t most = std::min(codec_->max_bytes(count), reader_.left());
  if (here.size() >= most || codec_->measure(here, count)) return here;
  seam_.resize(most);
  PieceReader(reader_).copy(seam_.data(), most);
  return seam_;
}

}  // namespace rumor
