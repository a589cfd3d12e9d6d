// The codecs' loops one value at a time, for a machine that has only nvcc.

#include <algorithm>
#include <vector>

#include "core/backend/cpu/loops.h"
#include "core/codec/builtin/packing.h"

namespace rumor {
namespace {

unsigned field(const std::byte* codes, std::size_t index, unsigned bits, unsigned shift) {
  return std::to_integer<unsigned>(codes[index * bits / 8]) >> shift & ((1U << bits) - 1);
}

unsigned ternary_shift(std::size_t index) { return 6 - 2 * (index % 4); }

template <typename Code>
bool pack(cpu::Values values, unsigned bits, std::byte* out, const Code& code_of) {
  std::fill_n(out, (values.size() * bits + 7) / 8, std::byte{0});
  bool any = false;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const unsigned code = code_of(values[i], i);
    out[i * bits / 8] |=
        static_cast<std::byte>(code << (bits == 2 ? ternary_shift(i) : i * bits % 8));
    any = any || code != 0;
  }
  return any;
}

template <typename Value>
void pour(cpu::Sink sink, const Value& value_at) {
  for (std::size_t i = 0; i < sink.target.size(); ++i) {
    sink.target[i] = (sink.replaces ? 0 : sink.target[i]) + value_at(i);
  }
}

unsigned ternary(bool sent, float value) { return sent ? 2 + (value > 0 ? 1 : 0) : 0; }

float pairwise(std::vector<float> terms) {
  for (terms.resize(std::bit_ceil(terms.size())); terms.size() > 1;
       terms.resize(terms.size() / 2)) {
    for (std::size_t i = 0; i < terms.size() / 2; ++i) terms[i] = terms[2 * i] + terms[2 * i + 1];
  }
  return terms[0];
}

}  // namespace

void cpu::fence() {}
void cpu::replace(Values values, std::span<float> target) {
  std::ranges::copy(values, target.begin());
}

bool cpu::all_finite(Values values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

Range cpu::find_range(Values values) {
  return {std::ranges::min(values), std::ranges::max(values)};
}

float cpu::sum(Values values, Term term) {
  std::vector<float> chunks;
  for (std::size_t first = 0; first < values.size(); first += 2048) {
    std::vector<float> by_column(2048);
    for (std::size_t i = 0; i < 2048 && first + i < values.size(); ++i) {
      by_column[i % 16 * 128 + i / 16] = term(values[first + i]);
    }
    chunks.push_back(pairwise(by_column));
  }
  return pairwise(chunks);
}

void cpu::pack_grid(Values values, MinMaxGrid grid, unsigned bits, std::byte* codes) {
  BitWriter writer(codes);
  for (const float value : values) {
    const float level = std::rint(limited(value) * grid.scale);
    writer.put(static_cast<unsigned>(std::clamp(level - grid.lowest, 0.0F, grid.top)), bits);
  }
  writer.finish();
}

void cpu::add_grid(const std::byte* codes, MinMaxGrid grid, unsigned bits, Sink sink) {
  BitReader reader(codes);
  pour(sink, [&](std::size_t /*index*/) {
    return (static_cast<float>(reader.get(bits)) + grid.lowest) / grid.scale;
  });
}

void cpu::pack_signs(Values values, std::byte* bits) {
  pack(values, 1, bits, [](float value, std::size_t /*index*/) { return value < 0 ? 1U : 0U; });
}

void cpu::add_signs(const std::byte* bits, float if_clear, float if_set, Sink sink) {
  pour(sink, [&](std::size_t i) { return field(bits, i, 1, i % 8) != 0 ? if_set : if_clear; });
}

bool cpu::pack_ternary(Values values, float threshold, std::byte* codes) {
  return pack(values, 2, codes, [&](float value, std::size_t /*index*/) {
    return ternary(std::abs(value) >= threshold, value);
  });
}

bool cpu::pack_random_ternary(Values values, float bound, std::uint32_t key, std::byte* codes) {
  return pack(values, 2, codes, [&](float value, std::size_t index) {
    return ternary(std::abs(value) > draw_uniform(key, index) * bound, value);
  });
}

void cpu::add_ternary(const std::byte* codes, float level, Sink sink) {
  const float decoded[] = {0, 0, -level, level};
  pour(sink, [&](std::size_t i) { return decoded[field(codes, i, 2, ternary_shift(i))]; });
}

void cpu::fold_into(Values values, const SketchRow& row, bool with_signs, float* sums) {
  for (std::uint32_t i = 0; i < row.count; ++i) {
    const float value = limited(values[i]);
    sums[row.turn(i / row.cells) + i % row.cells] +=
        with_signs ? row.signed_value(i, value) : value;
  }
}

void cpu::unfold_into(const float* cells, const SketchRow& row, std::span<float> target,
                      std::size_t /*ahead*/) {
  for (std::uint32_t i = 0; i < row.count; ++i)
    target[i] += row.signed_value(i, cells[row.cell(i)]);
}

void cpu::find_maxima(Values values, std::span<float> maxima) {
  std::ranges::fill(maxima, 0.0F);
  for (std::size_t i = 0; i < values.size() / maxima.size() * maxima.size(); ++i) {
    maxima[i % maxima.size()] = std::max(maxima[i % maxima.size()], std::abs(values[i]));
  }
}

std::size_t cpu::count_reaching(Values values, std::uint32_t cut) {
  return std::ranges::count_if(values, [=](float value) { return magnitude_bits(value) >= cut; });
}

std::size_t cpu::list_reaching(Values values, std::uint32_t cut, std::uint32_t* indices) {
  std::size_t count = 0;
  for (std::uint32_t i = 0; i < values.size(); ++i) {
    if (magnitude_bits(values[i]) >= cut) indices[count++] = i;
  }
  return count;
}

}  // namespace rumor
