#include "cuda/slots.h"

#include <algorithm>

#include "core/codec/builtin/packing.h"
#include "core/codec/builtin/sparse.h"

namespace rumor::cuda {

bool fits_tiles(const Segment& segment) {
  return std::ranges::all_of(segment.blocks,
                             [](const Block& it) { return it.count <= kTileValues; });
}

std::optional<Kernel> kernel_of(const Segment& segment, std::uint64_t round) {
  const std::optional<Kernel> kernel = segment.codec->kernel(round);
  return kernel && (takes_long_blocks(kernel->kind) || fits_tiles(segment)) ? kernel : std::nullopt;
}

Slots::Slots(const Kernel& kernel, std::span<const Segment> segments, std::size_t start,
             Channel& channel, cudaStream_t stream)
    : kernel_(kernel), segments_(segments), end_(start) {
  std::size_t number = 0;
  for (const Segment& segment : segments) {
    for (const Block& block : segment.blocks) {
      for (std::size_t done = 0; done < block.count; done += kTileValues) {
        const std::size_t count = std::min<std::size_t>(kTileValues, block.count - done);
        host_tiles_.push_back({block.offset + done, block.flat + done, end_,
                               end_ + sizeof(Slot) + (done == 0 ? 0 : code_bytes(done)), number,
                               static_cast<std::uint32_t>(block.tensor),
                               static_cast<std::uint32_t>(count)});
      }
      end_ += sizeof(Slot) + code_bytes(block.count) + padding(block.count);
      long_blocks_ = long_blocks_ || block.count > kTileValues;
      ++number;
    }
  }
  tiles_ = Memory(host_tiles_.size() * sizeof(Tile));
  channel.upload(tiles_.get(), host_tiles_.data(), tiles_.size(), stream);
}

void Slots::put(Channel& channel, const Segment& segment, Pieces wire) const {
  SegmentReader reader;
  reader.open(*segment.codec, segment.blocks.size(), wire);
  for (const Block& block : segment.blocks) {
    const std::size_t count = block.count;
    const std::byte* next = reader.next(count);
    const bool present = next != nullptr;
    if (present && kernel_.kind == Kernel::kTopK) {
      reader.pass(put_kept(channel, count, next));
    } else {
      Slot slot{0, 0, present ? Slot::kPresent : Slot::kAbsent};
      if (present) std::memcpy(&slot, next, header_bytes());
      channel.put(&slot, sizeof slot);
      channel.put(present ? next + header_bytes() : nullptr, code_bytes(count));
      if (present) reader.pass(header_bytes() + code_bytes(count));
    }
    channel.put(nullptr, padding(count));
  }
}

std::size_t Slots::take(Channel& channel, const Segment& segment, std::byte* wire,
                        RoundResult& result) const {
  std::byte* next = std::fill_n(wire, presence_bytes(segment.blocks.size()), std::byte{0});
  for (std::size_t index = 0; index < segment.blocks.size(); ++index) {
    const Block& block = segment.blocks[index];
    Slot slot{};
    channel.take(&slot, sizeof slot);
    if (slot.state != Slot::kPresent) {
      channel.take(nullptr, code_bytes(block.count));
    } else if (kernel_.kind == Kernel::kTopK) {
      next = take_kept(channel, block.count, slot.first, next);
    } else {
      std::memcpy(next, &slot, header_bytes());
      channel.take(next + header_bytes(), code_bytes(block.count));
      next += header_bytes() + code_bytes(block.count);
    }
    channel.take(nullptr, padding(block.count));
    if (slot.state == Slot::kPresent) mark_present(wire, index);
    if (slot.state == Slot::kWithheld) result.has_withheld = true;
    if (slot.state == Slot::kNonFinite)
      result.non_finite = std::min(block.tensor, result.non_finite.value_or(SIZE_MAX));
  }
  return next - wire;
}

std::size_t Slots::code_bytes(std::size_t count) const {
  switch (kernel_.kind) {
    case Kernel::kFp32:
      return count * sizeof(float);
    case Kernel::kMinMax8:
    case Kernel::kMinMax4:
    case Kernel::kMinMax3:
      return bytes_for(kernel_.minmax_bits() * count);
    case Kernel::kSign:
      return bytes_for(count);
    case Kernel::kSketch:
      return sizeof(float) * kernel_.rows * SketchRow(0, 0, count, kernel_.fold).cells;
    case Kernel::kTopK:
      return kept_values(kernel_.ratio, count) * sizeof(Kept);
    default:
      return bytes_for(2 * count);
  }
}

std::size_t Slots::header_bytes() const {
  if (kernel_.kind == Kernel::kFp32 || kernel_.threshold > 0) return 0;
  return takes_long_blocks(kernel_.kind) ? sizeof(Range) : sizeof(float);
}

std::size_t Slots::put_kept(Channel& channel, std::size_t count, const std::byte* wire) const {
  const IndexList list = IndexList::open(wire, count);
  Room<std::uint32_t> indices(list.kept);
  list.read(indices.data());
  const Slot slot{static_cast<std::uint32_t>(list.kept), 0, Slot::kPresent};
  channel.put(&slot, sizeof slot);
  Room<Kept> kept(list.kept);
  for (std::size_t i = 0; i < list.kept; ++i) {
    kept[i] = {indices[i], load<float>(wire + list.bytes + i * sizeof(float))};
  }
  channel.put(kept.data(), list.kept * sizeof(Kept));
  channel.put(nullptr, code_bytes(count) - list.kept * sizeof(Kept));
  return list.bytes + list.kept * sizeof(float);
}

std::byte* Slots::take_kept(Channel& channel, std::size_t count, std::size_t kept,
                            std::byte* wire) const {
  Room<Kept> entries(code_bytes(count) / sizeof(Kept));
  channel.take(entries.data(), code_bytes(count));
  Room<std::uint32_t> indices(kept);
  for (std::size_t i = 0; i < kept; ++i) indices[i] = entries[i].index;
  std::byte* values = IndexList::write(indices.all(), count, wire);
  for (std::size_t i = 0; i < kept; ++i) store(values + i * sizeof(float), entries[i].value);
  return values + kept * sizeof(float);
}

}  // namespace rumor::cuda
