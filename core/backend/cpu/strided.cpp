#include "core/backend/cpu/strided.h"

#include <array>
#include <cstring>
#include <utility>

#include "core/tensor/dtype.h"
#include "core/tensor/layout.h"

namespace rumor::cpu {

Strided::Strided(const TensorView& view)
    : data_(static_cast<std::byte*>(view.data)), item_(size_of(view.dtype)) {
  for (std::size_t axis = view.strides.size(); axis-- > 0;) {
    const Axis next{view.shape[axis], view.strides[axis] * static_cast<std::int64_t>(item_)};
    if (next.size == 1) continue;
    if (!axes_.empty() && next.stride == axes_.back().stride * axes_.back().size) {
      axes_.back().size *= next.size;
    } else {
      axes_.push_back(next);
    }
  }
  if (axes_.size() == 1 && std::cmp_equal(axes_[0].stride, item_)) axes_.clear();
}

// Calls `copy(address, position, bytes)` for each contiguous run of the values. `position` is its
// offset in a packed copy.
template <typename Copy>
void Strided::visit(std::size_t offset, std::size_t count, const Copy& copy) const {
  if (count == 0) return;
  if (axes_.empty()) return copy(data_ + offset * item_, 0, count * item_);

  std::array<std::int64_t, Layout::kMaxDimensions> index{};
  std::int64_t address = 0;
  auto rest = static_cast<std::int64_t>(offset);
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    index[axis] = rest % axes_[axis].size;
    rest /= axes_[axis].size;
    address += index[axis] * axes_[axis].stride;
  }
  for (std::size_t i = 0; i < count; ++i) {
    // With a constant size, the copy is one move and not a call.
    if (item_ == 4) {
      copy(data_ + address, i * 4, 4);
    } else if (item_ == 2) {
      copy(data_ + address, i * 2, 2);
    } else {
      copy(data_ + address, i * item_, item_);
    }
    for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
      address += axes_[axis].stride;
      if (++index[axis] < axes_[axis].size) break;
      address -= axes_[axis].stride * axes_[axis].size;
      index[axis] = 0;
    }
  }
}

void Strided::gather(std::size_t offset, std::size_t count, void* to) const {
  visit(offset, count, [to](const std::byte* address, std::size_t position, std::size_t bytes) {
    std::memcpy(static_cast<std::byte*>(to) + position, address, bytes);
  });
}

void Strided::scatter(std::size_t offset, std::size_t count, const void* from) const {
  visit(offset, count, [from](std::byte* address, std::size_t position, std::size_t bytes) {
    std::memcpy(address, static_cast<const std::byte*>(from) + position, bytes);
  });
}

}  // namespace rumor::cpu
