#include "core/codec/builtin/sparse.h"

#include <cfloat>

#include "core/backend/cpu/loops.h"
#include "core/codec/builtin/packing.h"

namespace rumor {
namespace {

constexpr std::size_t kGroup = 16;

std::size_t whole_groups(std::size_t count) { return (count + kGroup - 1) / kGroup * kGroup; }

std::uint32_t cut_of(std::span<const float> values, std::size_t kept) {
  return find_cut(kept, [&](std::uint32_t cut) { return cpu::count_reaching(values, cut); });
}

// The number of indices takes the fewest whole bytes that can hold `count - 1`.
std::size_t number_bytes(std::size_t count) { return bytes_for(std::bit_width(count - 1)); }

unsigned low_bits(std::size_t kept, std::size_t count) { return std::bit_width(count / kept) - 1; }

// The Elias-Fano code has the low bits of each index, and then a bitmap. For each index, the bitmap
// has bit (high bits + position in the list) set.
std::size_t code_bits(std::size_t kept, std::size_t count) {
  const unsigned low = low_bits(kept, count);
  return kept * low + kept + ((count - 1) >> low);
}

}  // namespace

// To avoid sorting the whole block, this takes the maxima of some groups of values. They give a cut
// that only a few more than `kept` values reach.
std::size_t pick_largest(std::span<const float> values, std::size_t kept, std::uint32_t* indices) {
  std::uint32_t cut = 0;
  if (const std::size_t groups = whole_groups(3 * kept); 4 * groups <= values.size()) {
    Room<float> maxima(groups);
    cpu::find_maxima(values, maxima.all());
    cut = cut_of(maxima.all(), kept);
  }
  return keep_largest(values, kept,
                      {indices, cpu::list_reaching(values, std::max(cut, 1U), indices)});
}

std::size_t keep_largest(std::span<const float> values, std::size_t kept,
                         std::span<std::uint32_t> indices) {
  if (indices.size() <= kept) return indices.size();
  Room<float> room(whole_groups(indices.size()));
  const auto picked = room.all();
  std::ranges::fill(picked.last(kGroup), 0.0F);
  for (std::size_t i = 0; i < indices.size(); ++i) picked[i] = values[indices[i]];
  const std::uint32_t cut = cut_of(picked, kept);
  std::size_t ties = kept - cpu::count_reaching(picked, cut + 1);
  std::size_t found = 0;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const std::uint32_t size = magnitude_bits(picked[i]);
    const bool tie = size == cut && ties > 0;
    ties -= tie ? 1 : 0;
    indices[found] = indices[i];
    found += size > cut || tie ? 1 : 0;
  }
  return found;
}

// The code grows with the number of indices, except for rounding.
std::size_t IndexList::max_bytes(std::size_t kept, std::size_t count) {
  return number_bytes(count) + bytes_for(code_bits(kept, count)) + 1;
}

std::byte* IndexList::write(Indices indices, std::size_t count, std::byte* out) {
  const unsigned low = low_bits(indices.size(), count);
  BitWriter writer(out);
  writer.put(indices.size() - 1, 8 * number_bytes(count));
  for (const std::uint32_t index : indices) writer.put(index & ((1U << low) - 1), low);
  std::byte* const code = out + number_bytes(count);
  std::byte* const end = code + bytes_for(code_bits(indices.size(), count));
  std::fill(writer.finish(), end, std::byte{0});
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const std::size_t bit = indices.size() * low + (indices[i] >> low) + i;
    code[bit / 8] |= std::byte{1} << (bit % 8);
  }
  return end;
}

std::optional<IndexList> IndexList::check(std::span<const std::byte> bytes, std::size_t count,
                                          std::size_t most) {
  if (bytes.size() < number_bytes(count)) return std::nullopt;
  if (BitReader(bytes.data()).get(8 * number_bytes(count)) >= most) return std::nullopt;
  const IndexList list = open(bytes.data(), count);
  if (list.bytes > bytes.size()) return std::nullopt;
  Room<std::uint32_t> indices(list.kept);
  return list.read(indices.data()) ? std::optional(list) : std::nullopt;
}

IndexList IndexList::open(const std::byte* from, std::size_t count) {
  const std::size_t kept = std::size_t{1} + BitReader(from).get(8 * number_bytes(count));
  return {from + number_bytes(count), count, kept,
          number_bytes(count) + bytes_for(code_bits(kept, count))};
}

bool IndexList::read(std::uint32_t* indices) const {
  const unsigned low = low_bits(kept, count);
  const std::size_t start = kept * low;
  const std::size_t end = code_bits(kept, count);
  BitReader lows(code);
  BitReader highs(code + start / 8);
  highs.get(start % 8);
  std::size_t found = 0;
  std::size_t least = 0;
  for (std::size_t bit = start; bit < end; bit += 32) {
    for (auto word = highs.get(std::min<std::size_t>(32, end - bit)); word != 0; word &= word - 1) {
      if (found == kept) return false;
      const std::size_t high = bit - start + std::countr_zero(word) - found;
      const std::size_t index = high << low | lows.get(low);
      if (index < least || index >= count) return false;
      indices[found++] = index;
      least = index + 1;
    }
  }
  return found == kept;
}

std::size_t SparseCodec::max_bytes(std::size_t count) const {
  return IndexList::max_bytes(most_kept(count), count) + most_kept(count) * sizeof(float);
}

std::size_t SparseCodec::encode(std::span<const float> values, const BlockContext& context,
                                std::byte* out) const {
  Room<std::uint32_t> room(values.size());
  const Indices indices(room.data(), pick(values, context, room.data()));
  if (indices.empty()) return 0;
  std::byte* next = IndexList::write(indices, values.size(), out);
  for (const std::uint32_t index : indices) {
    store(next, values[index]);
    next += sizeof(float);
  }
  return next - out;
}

std::optional<std::size_t> SparseCodec::measure(std::span<const std::byte> bytes,
                                                std::size_t count) const {
  const auto list = IndexList::check(bytes, count, most_kept(count));
  if (!list) return std::nullopt;
  const std::size_t size = list->bytes + list->kept * sizeof(float);
  const bool sound = size <= bytes.size() && are_within(&bytes[list->bytes], list->kept, FLT_MAX);
  return sound ? std::optional(size) : std::nullopt;
}

std::size_t SparseCodec::decode_add(const std::byte* block, std::span<float> target,
                                    std::size_t /*ahead*/) const {
  const IndexList list = IndexList::open(block, target.size());
  Room<std::uint32_t> indices(list.kept);
  list.read(indices.data());
  const std::byte* next = block + list.bytes;
  for (const std::uint32_t index : indices.all()) {
    target[index] += load<float>(next);
    next += sizeof(float);
  }
  return next - block;
}

}  // namespace rumor
