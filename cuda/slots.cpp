#include "cuda/slots.h"

#include <rumor/error.h>

#include <algorithm>

#include "core/text.h"

namespace rumor::cuda {
namespace {

int bits_of(const Codec& codec) {
  const std::string name = CodecSpec(codec.spec()).name();
  if (name == "minmax8") return 8;
  if (name == "minmax4") return 4;
  if (name == "fp32") return 32;
  throw InvalidArgument(cat("the codec ", name, " has no CUDA kernel."));
}

}  // namespace

Slots::Slots(const Codec& codec, std::span<const Segment> segments, Channel& channel,
             cudaStream_t stream)
    : segments_(segments), bits_(bits_of(codec)) {
  std::size_t number = 0;
  for (const Segment& segment : segments) {
    for (const Block& block : segment.blocks) {
      for (std::size_t done = 0; done < block.count; done += kTileValues) {
        const std::size_t count = std::min<std::size_t>(kTileValues, block.count - done);
        host_tiles_.push_back({block.offset + done, block.flat + done, bytes_,
                               bytes_ + sizeof(Slot) + code_bytes(done), number,
                               static_cast<std::uint32_t>(block.tensor),
                               static_cast<std::uint32_t>(count)});
      }
      bytes_ += sizeof(Slot) + code_bytes(block.count) + padding(block.count);
      long_blocks_ = long_blocks_ || block.count > kTileValues;
      ++number;
    }
  }
  tiles_ = Memory(host_tiles_.size() * sizeof(Tile));
  channel.upload(tiles_.get(), host_tiles_.data(), tiles_.size(), stream);
}

void Slots::put(Channel& channel, std::size_t segment, const std::byte* wire) const {
  const std::vector<Block>& blocks = segments_[segment].blocks;
  const std::byte* next = wire + presence_bytes(blocks.size());
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    const std::size_t count = blocks[index].count;
    Slot slot{0, 0, Slot::kAbsent};
    const std::byte* codes = nullptr;
    if (is_present(wire, index)) {
      slot.state = Slot::kPresent;
      std::memcpy(&slot, next, header_bytes());
      codes = next + header_bytes();
      next = codes + code_bytes(count);
    }
    channel.put(&slot, sizeof slot);
    channel.put(codes, code_bytes(count));
    channel.put(nullptr, padding(count));
  }
}

std::size_t Slots::take(Channel& channel, std::size_t segment, std::byte* wire,
                        std::optional<Block>& non_finite) const {
  const std::vector<Block>& blocks = segments_[segment].blocks;
  std::byte* next = std::fill_n(wire, presence_bytes(blocks.size()), std::byte{0});
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    const std::size_t count = blocks[index].count;
    Slot slot{};
    channel.take(&slot, sizeof slot);
    std::byte* codes = nullptr;
    if (slot.state == Slot::kPresent) {
      mark_present(wire, index);
      std::memcpy(next, &slot, header_bytes());
      codes = next + header_bytes();
      next = codes + code_bytes(count);
    }
    if (slot.state == Slot::kNonFinite && !non_finite) non_finite = blocks[index];
    channel.take(codes, code_bytes(count));
    channel.take(nullptr, padding(count));
  }
  return next - wire;
}

}  // namespace rumor::cuda
