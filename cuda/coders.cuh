#pragma once

#include "cuda/tile.cuh"

// The codecs, working on one thread's values. Slots are padded, so the codes of a last, partial
// thread can be read and written whole.
//
// `read` returns what to add for a present block. Only threads that have values call it. All
// threads of a tile call `write`, if the tile's values are finite and not all zero. It fills in the
// slot and the codes, and returns what they decode to.
namespace rumor::cuda {

/// A block, as one thread sees it.
struct Coding {
  const Kernel& kernel;
  const Place& place;
  std::uint32_t count;  ///< The number of values in the tile.
};

struct Draft {
  const Floats& values;
  Range range;
  std::uint32_t key;
  Slot& slot;
  std::byte* codes;
};

__device__ __forceinline__ float float_of(std::uint32_t word) { return std::bit_cast<float>(word); }
__device__ __forceinline__ std::uint32_t word_of(float it) {
  return std::bit_cast<std::uint32_t>(it);
}

/// Adding -0 changes no bit of any value.
__device__ __forceinline__ Floats nothing() {
  Floats values;
  for (float& value : values.at) value = -0.0F;
  return values;
}

template <typename Word>
__device__ __forceinline__ Word read_word(const std::byte* codes) {
  return global(reinterpret_cast<const Word*>(codes))[threadIdx.x];
}

template <typename Word>
__device__ __forceinline__ void write_word(std::byte* codes, const Place& place,
                                           std::uint32_t word) {
  if (place.count > 0)
    global(reinterpret_cast<Word*>(codes))[threadIdx.x] = static_cast<Word>(word);
}

template <Kernel::Kind Kind>
struct Coder;

template <>
struct Coder<Kernel::kFp32> {
  __device__ static Floats read(const Coding& it, const Slot& /*slot*/, const std::byte* codes) {
    return load(reinterpret_cast<const float*>(codes) + it.place.first, it.place.count);
  }

  __device__ static Floats write(const Coding& it, const Draft& draft) {
    store(reinterpret_cast<float*>(draft.codes) + it.place.first, it.place.count, draft.values);
    return draft.values;
  }
};

template <int Bits>
struct GridCoder {
  static constexpr std::uint32_t kTop = (1U << Bits) - 1;

  /// A slot's padding need not hold all three bytes of a last thread's 3-bit codes.
  __device__ static std::uint32_t bytes_of(const Place& place) {
    return (Bits * place.count + 7) / 8;
  }

  __device__ static Floats read(const Coding& it, const Slot& slot, const std::byte* codes) {
    if constexpr (Bits == 4) {
      return decode(grid_of(slot), read_word<std::uint32_t>(codes));
    } else if constexpr (Bits == 3) {
      const std::uint8_t* bytes = global(reinterpret_cast<const std::uint8_t*>(codes));
      std::uint32_t word = 0;
      for (std::uint32_t i = 0; i < bytes_of(it.place); ++i)
        word |= std::uint32_t{bytes[3 * threadIdx.x + i]} << (8 * i);
      return decode(grid_of(slot), word);
    } else {
      const uint2 words = global(reinterpret_cast<const uint2*>(codes))[threadIdx.x];
      return decode(grid_of(slot), words.x | std::uint64_t{words.y} << 32);
    }
  }

  __device__ static Floats write(const Coding& it, const Draft& draft) {
    // Adding 0 turns -0 into 0, as on the CPU.
    draft.slot.first = word_of(limited(draft.range.least) + 0.0F);
    draft.slot.second = word_of(limited(draft.range.most) + 0.0F);
    const MinMaxGrid grid = grid_of(draft.slot);
    std::uint64_t packed = 0;
    RUMOR_FOR_LANES(i) {
      const float level = rintf(limited(draft.values.at[i]) * grid.scale) - grid.lowest;
      const auto code = static_cast<std::uint32_t>(fminf(fmaxf(level, 0), grid.top));
      if (i < it.place.count) packed |= std::uint64_t{code} << (i * Bits);
    }
    const auto low = static_cast<std::uint32_t>(packed);
    if constexpr (Bits == 4) {
      write_word<std::uint32_t>(draft.codes, it.place, low);
    } else if constexpr (Bits == 3) {
      std::uint8_t* bytes = global(reinterpret_cast<std::uint8_t*>(draft.codes));
      for (std::uint32_t i = 0; i < bytes_of(it.place); ++i)
        bytes[3 * threadIdx.x + i] = static_cast<std::uint8_t>(low >> (8 * i));
    } else if (it.place.count > 0) {
      __stwb(reinterpret_cast<uint2*>(draft.codes) + threadIdx.x,
             make_uint2(low, static_cast<std::uint32_t>(packed >> 32)));
    }
    return decode(grid, packed);
  }

  __device__ static MinMaxGrid grid_of(const Slot& slot) {
    return {float_of(slot.first), float_of(slot.second), static_cast<float>(kTop)};
  }

  __device__ static Floats decode(MinMaxGrid grid, std::uint64_t packed) {
    Floats values;
    RUMOR_FOR_LANES(i) {
      const auto code = static_cast<float>(static_cast<std::uint32_t>(packed >> (i * Bits)) & kTop);
      values.at[i] = (code + grid.lowest) / grid.scale;
    }
    return values;
  }
};

template <>
struct Coder<Kernel::kMinMax8> : GridCoder<8> {};
template <>
struct Coder<Kernel::kMinMax4> : GridCoder<4> {};
template <>
struct Coder<Kernel::kMinMax3> : GridCoder<3> {};

template <>
struct Coder<Kernel::kSign> {
  __device__ static Floats read(const Coding& /*it*/, const Slot& slot, const std::byte* codes) {
    return decode(float_of(slot.first), read_word<std::uint8_t>(codes));
  }

  __device__ static Floats write(const Coding& it, const Draft& draft) {
    const float scale =
        sum_of_terms(draft.values, it.place, {Term::kMagnitude}) / static_cast<float>(it.count);
    draft.slot.first = word_of(scale);
    std::uint32_t bits = 0;
    RUMOR_FOR_LANES(i) bits |= (i < it.place.count && draft.values.at[i] < 0 ? 1U : 0U) << i;
    write_word<std::uint8_t>(draft.codes, it.place, bits);
    return decode(scale, bits);
  }

  __device__ static Floats decode(float scale, std::uint32_t bits) {
    Floats values;
    RUMOR_FOR_LANES(i) values.at[i] = (bits >> i & 1) != 0 ? -scale : scale;
    return values;
  }
};

struct TernaryCoder {
  __device__ static Floats read(const Coding& it, const Slot& slot, const std::byte* codes) {
    return decode(it.kernel.threshold > 0 ? it.kernel.threshold : float_of(slot.first),
                  read_word<std::uint16_t>(codes));
  }

  /// `is_sent(magnitude, index in the block)` says whether a value gets a code other than zero.
  template <typename IsSent>
  __device__ static Floats pack(const Coding& it, const Draft& draft, float level, IsSent is_sent) {
    draft.slot.first = word_of(level);
    std::uint32_t word = 0;
    RUMOR_FOR_LANES(i) {
      const float value = draft.values.at[i];
      if (i < it.place.count && is_sent(fabsf(value), it.place.first + i)) {
        word |= (value > 0 ? 3U : 2U) << shift(i);
      }
    }
    write_word<std::uint16_t>(draft.codes, it.place, word);
    return decode(level, word);
  }

  __device__ static std::uint32_t shift(std::uint32_t lane) {
    return lane / 4 * 8 + 6 - lane % 4 * 2;
  }

  __device__ static Floats decode(float level, std::uint32_t word) {
    Floats values;
    RUMOR_FOR_LANES(i) {
      const std::uint32_t code = word >> shift(i) & 3;
      if (code >= 2) values.at[i] = code == 3 ? level : -level;
    }
    return values;
  }
};

template <>
struct Coder<Kernel::kTwoBit> : TernaryCoder {
  __device__ static Floats write(const Coding& it, const Draft& draft) {
    float threshold = it.kernel.threshold;
    if (threshold == 0) {
      threshold = twobit_threshold(sum_of_terms(draft.values, it.place, {Term::kMagnitude}),
                                   static_cast<float>(it.count), draft.range.peak());
    } else if (draft.range.peak() < threshold) {
      draft.slot.state = Slot::kAbsent;
      return nothing();
    }
    return pack(it, draft, threshold,
                [=](float size, std::uint32_t /*index*/) { return size >= threshold; });
  }
};

template <>
struct Coder<Kernel::kTernGrad> : TernaryCoder {
  __device__ static Floats write(const Coding& it, const Draft& draft) {
    const TernScale scale =
        tern_scale(it.kernel, draft.range, static_cast<float>(it.count),
                   [&](Term term) { return sum_of_terms(draft.values, it.place, term); });
    return pack(it, draft, scale.level, [=, key = draft.key](float size, std::uint32_t index) {
      return size > draw_uniform(key, index) * scale.bound;
    });
  }
};

template <>
struct Coder<Kernel::kSketch> {
  __device__ static Floats read(const Coding& it, const Slot& slot, const std::byte* codes) {
    Floats sums = nothing();
    for (std::uint32_t number = 0; number < it.kernel.rows; ++number) {
      const SketchRow row(slot.first, number, it.count, it.kernel.fold);
      const float* cells =
          global(reinterpret_cast<const float*>(codes)) + std::size_t{number} * row.cells;
      RUMOR_FOR_LANES(i) {
        const std::uint32_t index = it.place.first + i;
        if (i < it.place.count) sums.at[i] += row.signed_value(index, cells[row.cell(index)]);
      }
    }
    for (float& sum : sums.at) sum /= static_cast<float>(it.kernel.rows);
    return sums;
  }

  // Each thread takes one cell, and adds up its values in the same order as the CPU.
  __device__ static Floats write(const Coding& it, const Draft& draft) {
    __shared__ float values[kTileValues];
    RUMOR_FOR_LANES(i) values[it.place.first + i] = limited(draft.values.at[i]);
    __syncthreads();
    draft.slot.first = draft.key;
    for (std::uint32_t number = 0; number < it.kernel.rows; ++number) {
      const SketchRow row(draft.key, number, it.count, it.kernel.fold);
      float* cells =
          global(reinterpret_cast<float*>(draft.codes)) + std::size_t{number} * row.cells;
      for (std::uint32_t cell = threadIdx.x; cell < row.cells; cell += kThreads) {
        float direct = 0;
        float wrapped = 0;
        for (std::uint32_t first = 0, fold = 0; first < it.count; first += row.cells, ++fold) {
          const std::uint32_t turn = row.turn(fold);
          const std::uint32_t index = first + (cell >= turn ? cell : cell + row.cells) - turn;
          if (index >= it.count) continue;
          const float value = row.signed_value(index, values[index]);
          direct += cell >= turn ? value : -0.0F;
          wrapped += cell >= turn ? -0.0F : value;
        }
        cells[cell] = (direct + wrapped) / row.load(cell);
      }
    }
    __syncthreads();
    return read(it, draft.slot, draft.codes);
  }
};

template <>
struct Coder<Kernel::kTopK> {
  __device__ static Floats read(const Coding& it, const Slot& slot, const std::byte* codes) {
    const Kept* kept = global(reinterpret_cast<const Kept*>(codes));
    std::uint32_t next = 0;
    for (std::uint32_t end = slot.first; next < end;) {
      const std::uint32_t middle = (next + end) / 2;
      if (kept[middle].index < it.place.first) {
        next = middle + 1;
      } else {
        end = middle;
      }
    }
    Floats values = nothing();
    RUMOR_FOR_LANES(i) {
      if (next < slot.first && kept[next].index == it.place.first + i) {
        values.at[i] = kept[next++].value;
      }
    }
    return values;
  }

  __device__ static Floats write(const Coding& it, const Draft& draft) {
    Lanes<std::uint32_t> sizes;
    RUMOR_FOR_LANES(i) sizes.at[i] = i < it.place.count ? magnitude_bits(draft.values.at[i]) : 0;
    const auto own_reaching = [&](std::uint32_t cut) {
      std::uint32_t count = 0;
      for (const auto size : sizes.at) count += size >= cut ? 1 : 0;
      return count;
    };
    const auto wanted = static_cast<std::uint32_t>(kept_values(it.kernel.ratio, it.count));
    const std::uint32_t cut = find_cut(wanted, [&](std::uint32_t bits) {
      return static_cast<std::uint32_t>(sum_of_tile(static_cast<float>(own_reaching(bits))).total);
    });

    // One float holds two counts exactly: the values above the cut, and the values equal to it.
    constexpr std::uint32_t kAbove = 2 * kTileValues;
    const std::uint32_t above = own_reaching(cut + 1);
    const TileSum counts =
        sum_of_tile(static_cast<float>(above * kAbove + own_reaching(cut) - above));
    const auto total = static_cast<std::uint32_t>(counts.total);
    const auto before = static_cast<std::uint32_t>(counts.before);
    const std::uint32_t quota = cut == 0 ? 0 : wanted - total / kAbove;
    draft.slot.first = total / kAbove + quota;

    std::uint32_t ties = before % kAbove;
    std::uint32_t next = before / kAbove + (ties < quota ? ties : quota);
    Floats sent = nothing();
    RUMOR_FOR_LANES(i) {
      if (sizes.at[i] > cut || (sizes.at[i] == cut && ties++ < quota)) {
        sent.at[i] = draft.values.at[i];
        global(reinterpret_cast<Kept*>(draft.codes))[next++] = {it.place.first + i, sent.at[i]};
      }
    }
    return sent;
  }
};

}  // namespace rumor::cuda
