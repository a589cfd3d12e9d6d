#pragma once

#include "core/tensor/half.h"
#include "cuda/kernels.h"

// Loads and stores one thread's eight values. Every loop over them is unrolled, so that they stay
// in registers.
#ifdef __CUDACC__
#define RUMOR_NOINLINE __noinline__
#define RUMOR_FOR_LANES(i) _Pragma("unroll") for (std::uint32_t i = 0; i < kLanes; ++i)
#else
#define RUMOR_NOINLINE
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define RUMOR_FOR_LANES(i) for (std::uint32_t i = 0; i < kLanes; ++i)
#endif

namespace rumor::cuda {

template <typename T>
struct Lanes {
  T at[kLanes] = {};
};
using Floats = Lanes<float>;
using Halves = Lanes<std::uint16_t>;

/// Where this thread's values are. At the end of a tile, a thread may have fewer than eight, or
/// none.
struct Place {
  __device__ explicit Place(const Tile& tile)
      : first(threadIdx.x * kLanes),
        count(tile.count > first ? (tile.count - first < kLanes ? tile.count - first : kLanes) : 0),
        offset(tile.offset + first),
        flat(tile.flat + first) {}

  std::uint32_t first;  ///< The index of its first value in the tile.
  std::uint32_t count;
  std::uint64_t offset;
  std::uint64_t flat;
};

// Tells the compiler that a pointer is to global memory. It cannot know that for a pointer read
// from a table.
template <typename T>
__device__ __forceinline__ T* global(T* pointer) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

__device__ __forceinline__ bool is_whole_and_aligned(const void* pointer, std::uint32_t count) {
  return count == kLanes && reinterpret_cast<std::uintptr_t>(pointer) % 16 == 0;
}

__device__ __forceinline__ Floats load(const float* from, std::uint32_t count) {
  if (is_whole_and_aligned(from, count)) {
    const float4 a = global(reinterpret_cast<const float4*>(from))[0];
    const float4 b = global(reinterpret_cast<const float4*>(from))[1];
    return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
  }
  Floats values;
  RUMOR_FOR_LANES(i) {
    if (i < count) values.at[i] = global(from)[i];
  }
  return values;
}

__device__ __forceinline__ void store(float* to, std::uint32_t count, const Floats& values) {
  const float* v = values.at;
  if (is_whole_and_aligned(to, count)) {
    __stwb(reinterpret_cast<float4*>(to), make_float4(v[0], v[1], v[2], v[3]));
    __stwb(reinterpret_cast<float4*>(to) + 1, make_float4(v[4], v[5], v[6], v[7]));
    return;
  }
  RUMOR_FOR_LANES(i) {
    if (i < count) global(to)[i] = v[i];
  }
}

__device__ __forceinline__ Halves load(const std::uint16_t* from, std::uint32_t count) {
  Halves values;
  if (is_whole_and_aligned(from, count)) {
    const uint4 packed = *global(reinterpret_cast<const uint4*>(from));
    const std::uint32_t words[] = {packed.x, packed.y, packed.z, packed.w};
    RUMOR_FOR_LANES(i) values.at[i] = static_cast<std::uint16_t>(words[i / 2] >> (i % 2 * 16));
    return values;
  }
  RUMOR_FOR_LANES(i) {
    if (i < count) values.at[i] = global(from)[i];
  }
  return values;
}

__device__ __forceinline__ void store(std::uint16_t* to, std::uint32_t count,
                                      const Halves& values) {
  if (is_whole_and_aligned(to, count)) {
    std::uint32_t words[4] = {};
    RUMOR_FOR_LANES(i) words[i / 2] |= std::uint32_t{values.at[i]} << (i % 2 * 16);
    __stwb(reinterpret_cast<uint4*>(to), make_uint4(words[0], words[1], words[2], words[3]));
    return;
  }
  RUMOR_FOR_LANES(i) {
    if (i < count) global(to)[i] = values.at[i];
  }
}

// If this were inlined, its divisions would make up most of each kernel.
__device__ RUMOR_NOINLINE inline std::byte* address_of(const Tensor& tensor, std::uint64_t index) {
  if (tensor.axis_count == 0) return tensor.data + index * tensor.item;
  std::int64_t bytes = 0;
  for (std::uint32_t axis = 0; axis < tensor.axis_count; ++axis) {
    const Axis step = global(tensor.axes)[axis];
    bytes += static_cast<std::int64_t>(index % step.size) * step.stride;
    index /= step.size;
  }
  return tensor.data + bytes;
}

template <typename T>
__device__ __forceinline__ Lanes<T> load_view(const Tensor& tensor, const Place& place) {
  if (tensor.axis_count == 0) {
    return load(reinterpret_cast<const T*>(tensor.data) + place.offset, place.count);
  }
  Lanes<T> values;
  RUMOR_FOR_LANES(i) {
    if (i < place.count) {
      values.at[i] = *global(reinterpret_cast<const T*>(address_of(tensor, place.offset + i)));
    }
  }
  return values;
}

template <typename T>
__device__ __forceinline__ void store_view(const Tensor& tensor, const Place& place,
                                           const Lanes<T>& values) {
  if (tensor.axis_count == 0) {
    return store(reinterpret_cast<T*>(tensor.data) + place.offset, place.count, values);
  }
  RUMOR_FOR_LANES(i) {
    if (i < place.count) {
      *global(reinterpret_cast<T*>(address_of(tensor, place.offset + i))) = values.at[i];
    }
  }
}

/// Loads the weights as the caller sees them.
__device__ __forceinline__ Floats load_widened(const Tensor& tensor, const Place& place) {
  if (tensor.dtype == DType::kFloat32) return load_view<float>(tensor, place);
  const Halves weights = load_view<std::uint16_t>(tensor, place);
  const bool ieee = tensor.dtype == DType::kFloat16;
  Floats x;
  RUMOR_FOR_LANES(i)
  x.at[i] = ieee ? Float16::widen(weights.at[i]) : BFloat16::widen(weights.at[i]);
  return x;
}

/// Loads the weights as a round sees them. For a 16-bit tensor, that is the master plus what the
/// optimizer has added.
__device__ __forceinline__ Floats load_live(const Tensor& tensor, const Place& place) {
  if (tensor.dtype == DType::kFloat32) return load_view<float>(tensor, place);
  const Halves weights = load_view<std::uint16_t>(tensor, place);
  Floats x = load(tensor.master + place.offset, place.count);
  if (tensor.dtype == DType::kFloat16) {
    RUMOR_FOR_LANES(i) x.at[i] = absorb<Float16>(x.at[i], weights.at[i]);
  } else {
    RUMOR_FOR_LANES(i) x.at[i] = absorb<BFloat16>(x.at[i], weights.at[i]);
  }
  return x;
}

__device__ __forceinline__ void store_live(const Tensor& tensor, const Place& place,
                                           const Floats& x) {
  if (tensor.dtype == DType::kFloat32) return store_view(tensor, place, x);
  store(tensor.master + place.offset, place.count, x);
  Halves weights;
  if (tensor.dtype == DType::kFloat16) {
    RUMOR_FOR_LANES(i) weights.at[i] = weight_of<Float16>(x.at[i]);
  } else {
    RUMOR_FOR_LANES(i) weights.at[i] = weight_of<BFloat16>(x.at[i]);
  }
  store_view(tensor, place, weights);
}

}  // namespace rumor::cuda
