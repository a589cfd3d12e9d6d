#pragma once

#include <rumor/error.h>
#include <rumor/tensor.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace rumor::test {

using Values = std::vector<float>;

/// Uniform in (-scale, scale).
Values random_values(std::size_t count, std::uint64_t seed, float scale = 1);
Values values_of(const Array& array);
/// For comparing bit for bit.
std::vector<std::uint32_t> bits_of(const Values& values);

/// One weight tensor of any type, with memory of its own.
class Weights {
 public:
  explicit Weights(const Values& values, DType dtype = DType::kFloat32);

  /// One tensor named "w", or that many equal tensors named "w0", "w1" and so on.
  std::vector<TensorView> views(std::size_t tensors = 1);
  Values get() const;
  void set(const Values& values);
  /// Stands in for an optimizer step.
  void nudge(std::uint64_t seed, float scale = 0.01F);

 private:
  DType dtype_;
  std::vector<std::byte> bytes_;
};

/// A tensor a peer, each with other values.
struct Fleet {
  Fleet(std::size_t size, std::size_t count, DType dtype = DType::kFloat32);

  std::vector<std::vector<TensorView>> views();
  std::vector<Values> get() const;
  std::vector<double> mean() const;
  /// The Euclidean distance of all weights from their mean.
  double disagreement() const;

  std::vector<Weights> peers;
};

/// The SIMD targets that this build and this CPU have.
std::vector<std::int64_t> simd_targets();

/// Makes the kernels run on one target while it lives.
class ForcedTarget {
 public:
  explicit ForcedTarget(std::int64_t target);
  ~ForcedTarget();
};

/// The message of the `Thrown` that `action` throws.
template <typename Thrown = InvalidArgument>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Thrown& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace rumor::test
