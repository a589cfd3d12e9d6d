#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace rumor {

/// Weights are float32, float64, float16 or bfloat16. Frozen tensors and buffers may have any type.
enum class DType {
  kFloat32,
  kFloat16,
  kBFloat16,
  kFloat64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kBool,
  kComplex64,
  kComplex128,
};

/// What Rumor does with a tensor. `init: broadcast` copies all three kinds.
enum class Role {
  kWeight,  ///< Gossiped every round, and averaged by `average()`.
  /// Not gossiped. If the program has changed it, `average()` gives all the first peer's values.
  kFrozen,
  /// Never quantized. `average()` takes the mean of floats. Of masks, counters, directions and
  /// other types, it takes the first peer's values.
  kBuffer,
};

/// The device of a tensor in host memory.
inline constexpr int kHost = -1;

/// Memory that the caller owns and Rumor updates in place.
struct TensorView {
  std::string name;
  void* data = nullptr;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  ///< In elements. Empty means row-major with no gaps.
  DType dtype = DType::kFloat32;
  Role role = Role::kWeight;
  /// kHost, or the number of a CUDA device. All of a peer's weights must be on one device.
  int device = kHost;
};

/// A copy of a tensor, row-major, in host memory.
struct Array {
  std::string name;
  std::vector<std::int64_t> shape;
  DType dtype = DType::kFloat32;
  std::vector<std::byte> bytes;
};

}  // namespace rumor
