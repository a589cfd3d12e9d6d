#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/backend/cpu/strided.h"
#include "core/codec/segment.h"
#include "core/tensor/layout.h"

namespace rumor::cpu {

template <typename T>
std::span<T> at_least(std::vector<T>& buffer, std::size_t count) {
  if (buffer.size() < count) buffer.resize(count);
  return {buffer.data(), count};
}

/// The caller's tensors, and the float32 masters of the 16-bit ones, as blocks of floats. Threads
/// may work on different blocks at once. A float64 value keeps the bits that a float cannot hold.
class LiveWeights {
 public:
  /// Scratch memory. Each thread needs its own.
  struct Buffers {
    std::vector<float> floats;
    std::vector<std::uint16_t> halves;
    std::vector<double> doubles;
  };

  explicit LiveWeights(const Layout& layout);

  void bind(std::span<const TensorView> views);
  const Strided& view(std::size_t tensor) const { return views_[tensor]; }
  std::span<float> master(std::size_t tensor) const { return masters_[tensor].as<float>(); }

  /// Returns a block of x to work on. Call `write` before the next `open` of the same block.
  std::span<float> open(const Block& block, Buffers& buffers) const;
  void write(const Block& block, std::span<const float> values, Buffers& buffers) const;
  /// Copies what `open` would return, and changes nothing.
  void copy(const Block& block, std::span<float> out, Buffers& buffers) const;
  /// Copies the values as the caller sees them, without a master's extra bits.
  void copy_seen(const Block& block, std::span<float> out, Buffers& buffers) const;
  void set_master(const Block& block, std::span<const float> values) const;

 private:
  DType dtype(const Block& block) const { return layout_[block.tensor].dtype; }
  std::span<float> master(const Block& block) const {
    return master(block.tensor).subspan(block.offset, block.count);
  }
  template <typename T>
  T* gather(const Block& block, std::vector<T>& buffer) const;
  void write_doubles(const Block& block, std::span<const float> values, Buffers& buffers) const;

  const Layout& layout_;
  std::vector<Strided> views_;
  std::vector<Bytes> masters_;
};

}  // namespace rumor::cpu
