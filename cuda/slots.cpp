#include "cuda/slots.h"

#include <algorithm>

#include "core/codec/builtin/packing.h"
#include "core/codec/builtin/sparse.h"

namespace rumor::cuda {
namespace {

// Unpacks a block of topk into its slot, and returns the block's size on the wire.
std::size_t put_kept(std::size_t count, const std::byte* wire, std::byte* slot) {
  const IndexList list = IndexList::open(wire, count);
  Room<std::uint32_t> indices(list.kept);
  list.read(indices.data());
  store(slot, Slot{static_cast<std::uint32_t>(list.kept), 0, Slot::kPresent});
  for (std::size_t i = 0; i < list.kept; ++i) {
    store(slot + sizeof(Slot) + i * sizeof(Kept),
          Kept{indices[i], load<float>(wire + list.bytes + i * sizeof(float))});
  }
  return list.bytes + list.kept * sizeof(float);
}

// Packs the slot of a block of topk, and returns where the block ends on the wire.
std::byte* take_kept(std::size_t count, const std::byte* slot, std::byte* wire) {
  const std::size_t kept = load<Slot>(slot).first;
  const auto entry = [=](std::size_t i) {
    return load<Kept>(slot + sizeof(Slot) + i * sizeof(Kept));
  };
  Room<std::uint32_t> indices(kept);
  for (std::size_t i = 0; i < kept; ++i) indices[i] = entry(i).index;
  std::byte* values = IndexList::write(indices.all(), count, wire);
  for (std::size_t i = 0; i < kept; ++i) store(values + i * sizeof(float), entry(i).value);
  return values + kept * sizeof(float);
}

}  // namespace

bool fits_tiles(const Segment& segment) {
  return std::ranges::all_of(segment.blocks,
                             [](const Block& it) { return it.count <= kTileValues; });
}

std::optional<Kernel> kernel_of(const Segment& segment, std::uint64_t round) {
  const std::optional<Kernel> kernel = segment.codec->kernel(round);
  return kernel && (takes_long_blocks(kernel->kind) || fits_tiles(segment)) ? kernel : std::nullopt;
}

Slots::Slots(const Kernel& kernel, std::span<const Segment> segments, std::size_t start)
    : kernel_(kernel), segments_(segments), end_(start) {
  std::size_t number = 0;
  for (const Segment& segment : segments) {
    starts_.push_back(end_);
    for (const Block& block : segment.blocks) {
      for (std::size_t done = 0; done < block.count; done += kTileValues) {
        const std::size_t count = std::min<std::size_t>(kTileValues, block.count - done);
        tiles_.push_back({block.offset + done, block.flat + done, end_,
                          end_ + sizeof(Slot) + (done == 0 ? 0 : code_bytes(done)), number,
                          static_cast<std::uint32_t>(block.tensor),
                          static_cast<std::uint32_t>(count)});
      }
      end_ += slot_bytes(block.count);
      long_blocks_ = long_blocks_ || block.count > kTileValues;
      ++number;
    }
  }
}

void Slots::put(std::size_t segment, Pieces wire, std::byte* diff) const {
  const std::vector<Block>& blocks = segments_[segment].blocks;
  SegmentReader reader;
  reader.open(*segments_[segment].codec, blocks.size(), wire);
  std::byte* place = diff + starts_[segment];
  for (const Block& block : blocks) {
    const std::byte* next = reader.next(block.count);
    if (next == nullptr) {
      store(place, Slot{0, 0, Slot::kAbsent});
    } else if (kernel_.kind == Kernel::kTopK) {
      reader.pass(put_kept(block.count, next, place));
    } else {
      store(place, Slot{0, 0, Slot::kPresent});
      std::memcpy(place, next, header_bytes());
      std::memcpy(place + sizeof(Slot), next + header_bytes(), code_bytes(block.count));
      reader.pass(header_bytes() + code_bytes(block.count));
    }
    place += slot_bytes(block.count);
  }
}

std::size_t Slots::take(std::size_t segment, const std::byte* diff, std::byte* wire,
                        RoundResult& result) const {
  const std::vector<Block>& blocks = segments_[segment].blocks;
  std::byte* next = std::fill_n(wire, presence_bytes(blocks.size()), std::byte{0});
  const std::byte* place = diff + starts_[segment];
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    const Block& block = blocks[index];
    const Slot::State state = load<Slot>(place).state;
    if (state == Slot::kPresent && kernel_.kind == Kernel::kTopK) {
      next = take_kept(block.count, place, next);
    } else if (state == Slot::kPresent) {
      next = std::copy_n(place, header_bytes(), next);
      next = std::copy_n(place + sizeof(Slot), code_bytes(block.count), next);
    }
    place += slot_bytes(block.count);
    if (state == Slot::kPresent) mark_present(wire, index);
    if (state == Slot::kWithheld) result.has_withheld = true;
    if (state == Slot::kNonFinite)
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

RoundSlots::RoundSlots(std::span<const Segment> segments, bool has_kernels) {
  while (!segments.empty()) {
    const auto alike =
        segments.first(std::ranges::count(segments, segments[0].codec, &Segment::codec));
    by_codec_.emplace_back(has_kernels ? kernel_of(alike[0], 0).value() : Kernel{}, alike,
                           diff_bytes());
    segments = segments.subspan(alike.size());
  }
}

std::size_t RoundSlots::tile_count() const {
  std::size_t count = 0;
  for (const Slots& slots : by_codec_) count += slots.tiles().size();
  return count;
}

void RoundSlots::unpack(const MixInput& input, std::byte* diff) const {
  std::size_t part = 0;
  for (const Slots& slots : by_codec_) {
    for (std::size_t i = 0; i < slots.segments().size(); ++i)
      slots.put(i, input.segment(part++), diff);
  }
}

void RoundSlots::pack(const std::byte* diff, BytesPool& pool, RoundResult& result) const {
  for (const Slots& slots : by_codec_) {
    for (std::size_t i = 0; i < slots.segments().size(); ++i) {
      const Bytes part = pool.take(slots.segments()[i].max_bytes);
      result.diff.push_back(part.slice(0, slots.take(i, diff, part.data(), result)));
    }
  }
}

}  // namespace rumor::cuda
