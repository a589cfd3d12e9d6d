#pragma once

#include <rumor/tensor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace rumor::cpu {

/// Reads and writes a view's values in logical order, however they lie in memory.
class Strided {
 public:
  explicit Strided(const TensorView& view);

  /// The values, if they lie in logical order with no gaps; else null.
  std::byte* packed() const { return axes_.empty() ? data_ : nullptr; }

  void gather(std::size_t offset, std::size_t count, void* to) const;
  void scatter(std::size_t offset, std::size_t count, const void* from) const;

 private:
  struct Axis {
    std::int64_t size;
    std::int64_t stride;  // In bytes.
  };

  template <typename Copy>
  void visit(std::size_t offset, std::size_t count, const Copy& copy) const;

  std::byte* data_;
  std::size_t item_;
  std::vector<Axis> axes_;  // Innermost first; none if packed.
};

}  // namespace rumor::cpu
