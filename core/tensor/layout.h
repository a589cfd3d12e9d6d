#pragma once

#include <rumor/tensor.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/tensor/dtype.h"

namespace rumor {

/// The device of a view that only describes a tensor, whose memory is in another process.
inline constexpr int kElsewhere = -2;

struct TensorInfo {
  std::string name;
  std::vector<std::int64_t> shape;
  DType dtype = DType::kFloat32;
  Role role = Role::kWeight;
  std::size_t count = 0;
  std::size_t flat = 0;  ///< Where a weight starts in a flat copy.

  std::size_t bytes() const { return count * size_of(dtype); }
  /// Whether `average()` needs more of it than a flat copy holds.
  bool is_outside_flat_mean() const {
    return role == Role::kBuffer || (role == Role::kWeight && dtype == DType::kFloat64);
  }
  /// Returns text such as `weight "fc1.bias" float32[256]`. Peers must agree on it.
  std::string describe() const;
};

/// The first device that any of these is on, or kHost.
int device_of(std::span<const TensorView> views);
/// Throws InvalidArgument, naming the tensor, if it has values and they are not on `device`.
void check_device(const TensorView& view, int device);

/// Returns the old views, with the new memory of each tensor that has only moved.
std::vector<TensorView> follow_memory(std::vector<TensorView> old,
                                      const std::vector<TensorView>& now);

/// Describes a model's tensors, without their memory.
///
/// A flat copy holds every weight as float32 in logical order, with each tensor padded with zeros
/// to a multiple of `kAlignment` values. Published weights, replicas and snapshots are flat copies.
class Layout {
 public:
  static constexpr std::size_t kAlignment = 16;
  static constexpr std::size_t kMaxTensors = 100'000;
  static constexpr std::size_t kMaxDimensions = 64;

  /// Throws InvalidArgument, naming the tensor, if the views cannot be gossiped.
  explicit Layout(std::span<const TensorView> views);

  /// Throws InvalidArgument, naming the tensor, unless these are the same tensors in usable memory.
  void check_same(std::span<const TensorView> views) const;

  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  const TensorInfo& operator[](std::size_t tensor) const { return tensors_[tensor]; }
  /// The indices of the tensors in each role.
  const std::vector<std::size_t>& weights() const { return weights_; }
  const std::vector<std::size_t>& buffers() const { return buffers_; }
  const std::vector<std::size_t>& frozen() const { return frozen_; }
  /// The buffers and the float64 weights.
  const std::vector<std::size_t>& outside_flat_mean() const { return outside_flat_mean_; }

  /// Returns one line per tensor.
  std::string describe() const;

  std::size_t parameters() const { return parameters_; }
  std::size_t flat_size() const { return flat_size_; }

 private:
  std::vector<TensorInfo> tensors_;
  std::vector<std::size_t> weights_;
  std::vector<std::size_t> buffers_;
  std::vector<std::size_t> frozen_;
  std::vector<std::size_t> outside_flat_mean_;
  std::size_t parameters_ = 0;
  std::size_t flat_size_ = 0;
};

/// The first lines in which two results of `Layout::describe` differ, if they do.
std::optional<std::pair<std::string_view, std::string_view>> first_difference(
    std::string_view one, std::string_view other);

}  // namespace rumor
