#pragma once

#include <rumor/tensor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace rumor::cpu {

/// Reads and writes a view's values in logical order, however they lie in memory.
class Strided {
 public:
  struct Axis {
    std::int64_t size;
    std::int64_t stride;  ///< In bytes.
    bool operator==(const Axis&) const = default;
  };

  explicit Strided(const TensorView& view);
  bool operator==(const Strided&) const = default;

  std::byte* data() const { return data_; }
  /// The axes, innermost first and merged where possible. There are none if the values are
  /// contiguous.
  const std::vector<Axis>& axes() const { return axes_; }

  /// Returns the values if they are aligned and contiguous in logical order, or else null. Weights
  /// that are mapped from a safetensors file may be unaligned.
  std::byte* packed() const {
    return axes_.empty() && (reinterpret_cast<std::uintptr_t>(data_) & (item_ - 1)) == 0 ? data_
                                                                                         : nullptr;
  }

  void gather(std::size_t offset, std::size_t count, void* to) const;
  void scatter(std::size_t offset, std::size_t count, const void* from) const;

 private:
  template <typename Copy>
  void visit(std::size_t offset, std::size_t count, const Copy& copy) const;

  std::byte* data_;
  std::size_t item_;
  std::vector<Axis> axes_;
};

}  // namespace rumor::cpu
