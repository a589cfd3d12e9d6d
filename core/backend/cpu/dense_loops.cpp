// The loops of loops.h that measure a block, and those for codecs that have one code per value.

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/backend/cpu/loops.h"
#include "core/buffer/bytes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backend/cpu/dense_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rumor::HWY_NAMESPACE {
namespace {

using cpu::Sink;
using cpu::Values;

// Sums and narrow codes pass through buffers of this many values.
constexpr std::size_t kChunk = 2048;

bool all_finite(Values values) {
  const Tag d;
  auto peak = hn::Zero(Signed());
  for_groups(values, [&](const float* group, std::size_t first) HWY_ATTR {
    prefetch_next<0, 1>(values, first);
    auto own = magnitudes(d, group);
    for (std::size_t i = hn::Lanes(d); i < kGroup; i += hn::Lanes(d)) {
      own = hn::Max(own, magnitudes(d, group + i));
    }
    peak = hn::Max(peak, own);
  });
  return hn::AllTrue(Signed(), hn::Lt(peak, hn::Set(Signed(), 0x7f800000)));
}

Range find_range(Values values) {
  const hn::ScalableTag<float> d;
  const std::size_t lanes = hn::Lanes(d);
  auto low = hn::Set(d, values[0]);
  auto high = low;
  std::size_t i = 0;
  for (; i + 2 * lanes <= values.size(); i += 2 * lanes) {
    prefetch_next<1, 1>(values, i);
    const auto first = hn::LoadU(d, &values[i]);
    const auto second = hn::LoadU(d, &values[i + lanes]);
    low = hn::Min(low, hn::Min(first, second));
    high = hn::Max(high, hn::Max(first, second));
  }
  Range range = {hn::GetLane(hn::MinOfLanes(d, low)), hn::GetLane(hn::MaxOfLanes(d, high))};
  for (; i < values.size(); ++i) {
    range = {std::min(range.least, values[i]), std::max(range.most, values[i])};
  }
  return range;
}

// Adds up `Rows` rows pairwise, in as many columns as one vector holds.
template <std::size_t Rows, typename Load>
HWY_INLINE hn::Vec<Tag> add_rows(const float* from, const Load& load) {
  if constexpr (Rows == 1) {
    return load(from);
  } else {
    return hn::Add(add_rows<Rows / 2>(from, load),
                   add_rows<Rows / 2>(from + Rows / 2 * kGroup, load));
  }
}

template <Term::Kind Kind>
float sum_chunk(Values values, Term term) {
  constexpr std::size_t kRows = 8;
  const Tag d;
  const auto plain = [=](const float* from) HWY_ATTR { return hn::LoadU(d, from); };
  const auto terms = [=](const float* from) HWY_ATTR {
    if constexpr (Kind == Term::kMagnitude) {
      const auto size = hn::Min(hn::Abs(hn::LoadU(d, from)), hn::Set(d, kValueLimit));
      return hn::Mul(size, hn::Set(d, term.unit));
    }
    const auto u = hn::Mul(load_limited(d, from), hn::Set(d, term.unit));
    const auto gap = hn::Sub(u, hn::Set(d, term.centre));
    return Kind == Term::kSquare ? hn::Mul(gap, gap) : u;
  };
  std::array<float, kChunk / kRows> sums{};
  std::size_t done = 0;
  const auto add_band = [&](const float* from, const auto& load) HWY_ATTR {
    for (std::size_t i = 0; i < kGroup; i += hn::Lanes(d)) {
      hn::StoreU(add_rows<kRows>(from + i, load), d, &sums[done / kRows + i]);
    }
  };
  for (; done + kRows * kGroup <= values.size(); done += kRows * kGroup) {
    prefetch_next<1, 1>(values, done);
    prefetch_next<1, 1>(values, done + 4 * kGroup);
    add_band(&values[done], terms);
  }
  if (done < values.size()) {
    std::array<float, kRows * kGroup> tail{};
    std::ranges::transform(values.subspan(done), tail.begin(), term);
    add_band(tail.data(), plain);
  }
  for (std::size_t i = 0; i < kGroup; i += hn::Lanes(d)) {
    hn::StoreU(add_rows<kChunk / kRows / kGroup>(&sums[i], plain), d, &sums[i]);
  }
  for (std::size_t width = kGroup / 2; width > 0; width /= 2) {
    for (std::size_t i = 0; i < width; ++i) sums[i] = sums[2 * i] + sums[2 * i + 1];
  }
  return sums[0];
}

float sum(Values values, Term term) {
  if (values.size() > kChunk) {
    const std::size_t half = std::bit_floor(values.size() - 1);
    return HWY_NAMESPACE::sum(values.first(half), term) +
           HWY_NAMESPACE::sum(values.subspan(half), term);
  }
  if (term.kind == Term::kSquare) return sum_chunk<Term::kSquare>(values, term);
  return term.kind == Term::kPlain ? sum_chunk<Term::kPlain>(values, term)
                                   : sum_chunk<Term::kMagnitude>(values, term);
}

// The fast path for the usual grid, whose levels are small and whose values need no clamping.
// Floats near the magic number lie 1 apart, so adding it rounds a value and leaves the level in the
// low bits. This is a plain loop because the compiler can pack several vectors at once, and Highway
// 1.0.3 cannot.
void quantize_near_zero(Values values, MinMaxGrid grid, std::uint8_t* HWY_RESTRICT codes) {
  constexpr float kMagic = 0x1.8p23F;
  const auto lowest = std::bit_cast<std::int32_t>(grid.lowest + kMagic);
  const auto top = static_cast<std::int16_t>(grid.top);
  const auto code_of = [=](float value) HWY_ATTR {
    const auto level = static_cast<std::int16_t>(
        std::bit_cast<std::int32_t>(value * grid.scale + kMagic) - lowest);
    return static_cast<std::uint8_t>(std::min(std::max<std::int16_t>(level, 0), top));
  };
  constexpr std::size_t kRun = 64;
  std::size_t done = 0;
  for (; done + kRun <= values.size(); done += kRun) {
    prefetch(codes, done + kChunk);
    prefetch_next<2, 2>(values, done);
    prefetch_next<2, 2>(values, done + kRun / 2);
    for (std::size_t i = 0; i < kRun; ++i) codes[done + i] = code_of(values[done + i]);
  }
  for (; done < values.size(); ++done) codes[done] = code_of(values[done]);
}

void quantize(Values values, MinMaxGrid grid, std::uint8_t* codes) {
  if (std::abs(grid.lowest) < 0x1p20F && grid.scale > 0x1p-60F) {
    return quantize_near_zero(values, grid, codes);
  }
  for_lanes(values.size(), [=](auto d, std::size_t i) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> integers;
    const hn::Rebind<std::uint8_t, decltype(d)> bytes;
    const auto code = grid_codes(d, hn::LoadU(d, &values[i]), grid);
    hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(integers, code)), bytes, codes + i);
  });
}

// Calls `body(put)`, where `put(tag, values, address)` adds or stores values, as the sink asks.
template <typename Body>
HWY_INLINE void with_put(Sink sink, const Body& body) {
  constexpr std::uintptr_t kWidestVector = 64;
  if (sink.replaces && reinterpret_cast<std::uintptr_t>(sink.target.data()) % kWidestVector == 0 &&
      sink.target.size() % kGroup == 0) {
    return body([](auto d, auto values, float* to) HWY_ATTR {
      if constexpr (hn::MaxLanes(decltype(d)()) >= 4)
        return hn::Stream(hn::Add(values, hn::Zero(d)), d, to);
      hn::StoreU(hn::Add(values, hn::Zero(d)), d, to);
    });
  }
  if (sink.replaces) std::ranges::fill(sink.target, 0.0F);
  body([ahead = sink.ahead](auto d, auto values, float* to) HWY_ATTR {
    prefetch(to, ahead);
    hn::StoreU(hn::Add(hn::LoadU(d, to), values), d, to);
  });
}

void replace(Values values, std::span<float> target) {
  with_put({target, 0, true}, [=](auto put) HWY_ATTR {
    for_lanes(values.size(), [=](auto d, std::size_t i)
                                 HWY_ATTR { put(d, hn::LoadU(d, &values[i]), &target[i]); });
  });
}

void add_codes(const std::uint8_t* codes, MinMaxGrid grid, Sink sink) {
  with_put(sink, [=, target = sink.target](auto put) HWY_ATTR {
    for_lanes(target.size(), [=](auto d, std::size_t i) HWY_ATTR {
      prefetch(codes, i + kChunk);
      const hn::RebindToSigned<decltype(d)> integers;
      const hn::Rebind<std::uint8_t, decltype(d)> bytes;
      const auto code = hn::ConvertTo(d, hn::PromoteTo(integers, hn::LoadU(bytes, codes + i)));
      const auto value = hn::Div(hn::Add(code, hn::Set(d, grid.lowest)), hn::Set(d, grid.scale));
      put(d, value, &target[i]);
    });
  });
}

void pack_grid(Values values, MinMaxGrid grid, unsigned bits, std::byte* out) {
  auto* packed = reinterpret_cast<std::uint8_t*>(out);
  if (bits == 8) return quantize(values, grid, packed);
  std::array<std::uint8_t, kChunk + 8> codes;
  for (std::size_t done = 0; done < values.size(); done += kChunk) {
    const std::size_t size = std::min(kChunk, values.size() - done);
    quantize(values.subspan(done, size), grid, codes.data());
    std::fill_n(&codes[size], 8, 0);
    pack_codes(codes.data(), size, bits, packed + done / 8 * bits);
  }
}

void add_grid(const std::byte* from, MinMaxGrid grid, unsigned bits, Sink sink) {
  const std::span<float> target = sink.target;
  const auto* packed = reinterpret_cast<const std::uint8_t*>(from);
  if (bits == 8) return add_codes(packed, grid, sink);
  std::array<std::uint8_t, kChunk> codes;
  for (std::size_t done = 0; done < target.size(); done += kChunk) {
    const std::size_t size = std::min(kChunk, target.size() - done);
    unpack_codes(packed + done / 8 * bits, size, bits, codes.data());
    add_codes(codes.data(), grid, {target.subspan(done, size), sink.ahead, sink.replaces});
  }
}

// Writes one word of codes per group, which `word_of(group, first)` computes. Returns the bitwise
// OR of all words.
template <typename Word, typename WordOf>
HWY_INLINE std::uint32_t pack_words(Values values, std::byte* out, const WordOf& word_of) {
  constexpr std::size_t kPerByte = kGroup / sizeof(Word);
  std::uint32_t any = 0;
  for_groups(values, [&](const float* group, std::size_t first) HWY_ATTR {
    prefetch_next<2, 2>(values, first);
    const auto word = static_cast<Word>(word_of(group, first));
    any |= word;
    if (first + kGroup <= values.size()) return store(out + first / kPerByte, word);
    std::memcpy(out + first / kPerByte, &word, (values.size() - first + kPerByte - 1) / kPerByte);
  });
  return any;
}

// Adds decoded words to the sink. `decode(word, place)` gets a group's word in every lane, and the
// first lane's place in the group.
template <typename Word, typename Decode>
HWY_INLINE void add_words(const std::byte* from, Sink sink, const Decode& decode) {
  constexpr std::size_t kPerByte = kGroup / sizeof(Word);
  const Tag d;
  const std::span<float> target = sink.target;
  with_put(sink, [&](auto put) HWY_ATTR {
    const auto add = [&](Word word, float* group) HWY_ATTR {
      const auto words = hn::Set(Unsigned(), word);
      for (std::size_t i = 0; i < kGroup; i += hn::Lanes(d)) {
        put(d, decode(words, i), group + i);
      }
    };
    std::size_t first = 0;
    for (; first + kGroup <= target.size(); first += kGroup) {
      add(load<Word>(from + first / kPerByte), &target[first]);
    }
    const auto rest = target.subspan(first);
    if (rest.empty()) return;
    Word word = 0;
    std::memcpy(&word, from + first / kPerByte, (rest.size() + kPerByte - 1) / kPerByte);
    std::array<float, kGroup> tail{};
    std::ranges::copy(rest, tail.begin());
    add(word, tail.data());
    std::copy_n(tail.begin(), rest.size(), rest.begin());
  });
}

using Masks = std::array<std::uint32_t, kGroup>;

constexpr Masks masks_of(std::uint32_t (*bit)(std::uint32_t place)) {
  Masks masks{};
  for (std::uint32_t place = 0; place < kGroup; ++place) masks[place] = 1U << bit(place);
  return masks;
}

constexpr std::uint32_t low_bit(std::uint32_t place) { return place / 4 * 8 + 6 - place % 4 * 2; }

constexpr Masks kSignBits = masks_of([](std::uint32_t place) { return place; });
constexpr Masks kPositiveBits = masks_of(low_bit);
constexpr Masks kSentBits = masks_of([](std::uint32_t place) { return low_bit(place) + 1; });

HWY_INLINE hn::Mask<Tag> has_bit(hn::Vec<Unsigned> words, const Masks& masks, std::size_t place) {
  return hn::RebindMask(Tag(), hn::TestBit(words, hn::LoadU(Unsigned(), &masks[place])));
}

void pack_signs(Values values, std::byte* bits) {
  pack_words<std::uint16_t>(values, bits, [](const float* group, std::size_t /*first*/) HWY_ATTR {
    return group_bits([=](std::size_t i) HWY_ATTR {
      return hn::Lt(hn::LoadU(Tag(), group + i), hn::Zero(Tag()));
    });
  });
}

void add_signs(const std::byte* bits, float if_clear, float if_set, Sink sink) {
  add_words<std::uint16_t>(bits, sink, [=](auto words, std::size_t i) HWY_ATTR {
    return hn::IfThenElse(has_bit(words, kSignBits, i), hn::Set(Tag(), if_set),
                          hn::Set(Tag(), if_clear));
  });
}

// `is_sent(magnitudes, first_index)` returns a mask of the values to send.
template <typename IsSent>
HWY_INLINE bool pack_codes(Values values, std::byte* codes, const IsSent& is_sent) {
  const Tag d;
  const Unsigned words;
  return 0 != pack_words<std::uint32_t>(
                  values, codes, [&](const float* group, std::size_t first) HWY_ATTR {
                    auto word = hn::Zero(words);
                    for (std::size_t i = 0; i < kGroup; i += hn::Lanes(d)) {
                      const auto value = hn::LoadU(d, group + i);
                      const auto positive = hn::RebindMask(words, hn::Gt(value, hn::Zero(d)));
                      const auto code =
                          hn::Or(hn::LoadU(words, &kSentBits[i]),
                                 hn::IfThenElseZero(positive, hn::LoadU(words, &kPositiveBits[i])));
                      const auto sent = hn::RebindMask(words, is_sent(hn::Abs(value), first + i));
                      word = hn::Or(word, hn::IfThenElseZero(sent, code));
                    }
                    return hn::GetLane(hn::SumOfLanes(words, word));
                  });
}

bool pack_ternary(Values values, float threshold, std::byte* codes) {
  return pack_codes(values, codes, [=](auto size, std::size_t /*index*/) HWY_ATTR {
    return hn::Ge(size, hn::Set(Tag(), threshold));
  });
}

bool pack_random_ternary(Values values, float bound, std::uint32_t key, std::byte* codes) {
  return pack_codes(values, codes, [=](auto size, std::size_t index) HWY_ATTR {
    const Tag d;
    const auto bits = hn::BitCast(Signed(), hn::ShiftRight<8>(draws(d, key, index)));
    const auto uniform = hn::Mul(hn::ConvertTo(d, bits), hn::Set(d, 0x1p-24F));
    return hn::Gt(size, hn::Mul(uniform, hn::Set(d, bound)));
  });
}

void add_ternary(const std::byte* codes, float level, Sink sink) {
  add_words<std::uint32_t>(codes, sink, [=](auto words, std::size_t i) HWY_ATTR {
    const auto value = hn::IfThenElse(has_bit(words, kPositiveBits, i), hn::Set(Tag(), level),
                                      hn::Set(Tag(), -level));
    return hn::IfThenElseZero(has_bit(words, kSentBits, i), value);
  });
}

}  // namespace
}  // namespace rumor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rumor {
namespace {

HWY_EXPORT(all_finite);
HWY_EXPORT(replace);
HWY_EXPORT(find_range);
HWY_EXPORT(sum);
HWY_EXPORT(pack_grid);
HWY_EXPORT(add_grid);
HWY_EXPORT(pack_signs);
HWY_EXPORT(add_signs);
HWY_EXPORT(pack_ternary);
HWY_EXPORT(pack_random_ternary);
HWY_EXPORT(add_ternary);

}  // namespace

void cpu::fence() { hwy::FlushStream(); }

bool cpu::all_finite(Values values) { return HWY_DYNAMIC_DISPATCH(all_finite)(values); }
void cpu::replace(Values values, std::span<float> target) {
  HWY_DYNAMIC_DISPATCH(replace)(values, target);
}
Range cpu::find_range(Values values) { return HWY_DYNAMIC_DISPATCH(find_range)(values); }
float cpu::sum(Values values, Term term) { return HWY_DYNAMIC_DISPATCH(sum)(values, term); }

void cpu::pack_grid(Values values, MinMaxGrid grid, unsigned bits, std::byte* codes) {
  HWY_DYNAMIC_DISPATCH(pack_grid)(values, grid, bits, codes);
}

void cpu::add_grid(const std::byte* codes, MinMaxGrid grid, unsigned bits, Sink sink) {
  HWY_DYNAMIC_DISPATCH(add_grid)(codes, grid, bits, sink);
}

void cpu::pack_signs(Values values, std::byte* bits) {
  HWY_DYNAMIC_DISPATCH(pack_signs)(values, bits);
}

void cpu::add_signs(const std::byte* bits, float if_clear, float if_set, Sink sink) {
  HWY_DYNAMIC_DISPATCH(add_signs)(bits, if_clear, if_set, sink);
}

bool cpu::pack_ternary(Values values, float threshold, std::byte* codes) {
  return HWY_DYNAMIC_DISPATCH(pack_ternary)(values, threshold, codes);
}

bool cpu::pack_random_ternary(Values values, float bound, std::uint32_t key, std::byte* codes) {
  return HWY_DYNAMIC_DISPATCH(pack_random_ternary)(values, bound, key, codes);
}

void cpu::add_ternary(const std::byte* codes, float level, Sink sink) {
  HWY_DYNAMIC_DISPATCH(add_ternary)(codes, level, sink);
}

}  // namespace rumor
#endif
