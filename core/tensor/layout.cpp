#include "core/tensor/layout.h"

#include <rumor/error.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/util/text.h"

namespace rumor {
namespace {

constexpr std::size_t kMaxValues = std::size_t{1} << 40;

[[noreturn]] void refuse(const TensorView& view, const std::string& problem) {
  throw InvalidArgument(cat("tensor ", quote(view.name), " ", problem));
}

std::size_t count_values(const TensorView& view) {
  if (view.shape.size() > Layout::kMaxDimensions) {
    refuse(view, cat("has more than ", Layout::kMaxDimensions, " dimensions."));
  }
  std::size_t count = 1;
  for (const std::int64_t size : view.shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > kMaxValues) {
      refuse(view, cat("has the impossible shape [", join(view.shape), "]."));
    }
  }
  return count;
}

TensorInfo info_of(const TensorView& view) {
  return {view.name, view.shape, view.dtype, view.role, count_values(view)};
}

// Whether two positions may share an address, as in an expanded tensor.
bool overlaps_itself(const TensorView& view) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
    if (view.shape[axis] > 1) axes.emplace_back(std::abs(view.strides[axis]), view.shape[axis]);
  }
  std::ranges::sort(axes);
  std::int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

void check_memory(const TensorView& view, std::size_t count) {
  if (!view.strides.empty() && view.strides.size() != view.shape.size()) {
    refuse(view,
           cat("has ", view.shape.size(), " dimensions but ", view.strides.size(), " strides."));
  }
  if (count == 0 || view.device == kElsewhere) return;
  if (view.data == nullptr) refuse(view, "has no memory.");
  if (view.role != Role::kWeight) return;
  const bool aligned = reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) == 0;
  if (view.device != kHost && !aligned) {
    refuse(view, "is not aligned to its type. Pass a copy.");
  }
  if (overlaps_itself(view)) {
    refuse(view, "keeps several values at one address, as an expanded view does. Pass a copy.");
  }
}

// Two weights that share memory would be mixed twice per round. Views with gaps may interleave
// without overlapping, so for them only the first value is checked.
void check_apart(std::span<const TensorView> views, const std::vector<TensorInfo>& tensors) {
  struct Extent {
    std::uintptr_t begin;
    std::uintptr_t end;
    std::size_t tensor;
  };
  std::vector<Extent> extents;
  for (std::size_t i = 0; i < views.size(); ++i) {
    const TensorView& view = views[i];
    if (view.role != Role::kWeight || tensors[i].count == 0 || view.device == kElsewhere) continue;
    std::int64_t reach = 1;
    for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
      reach += std::max<std::int64_t>(view.strides[axis], 0) * (view.shape[axis] - 1);
    }
    const bool dense = view.strides.empty() || std::cmp_equal(reach, tensors[i].count);
    const auto begin = reinterpret_cast<std::uintptr_t>(view.data);
    extents.push_back({begin, begin + (dense ? tensors[i].bytes() : 1), i});
  }
  std::ranges::stable_sort(extents, {}, &Extent::begin);
  for (std::size_t i = 1; i < extents.size(); ++i) {
    if (extents[i].begin < extents[i - 1].end) {
      refuse(views[extents[i].tensor],
             cat("shares memory with ", quote(views[extents[i - 1].tensor].name),
                 ". Pass each weight once."));
    }
  }
}

}  // namespace

int device_of(std::span<const TensorView> views) {
  const auto found = std::ranges::find_if(views, [](const auto& it) { return it.device != kHost; });
  return found == views.end() ? kHost : found->device;
}

void check_device(const TensorView& view, int device) {
  if (view.device == device || count_values(view) == 0) return;
  const auto name = [](int it) { return it == kHost ? "the CPU" : cat("cuda:", it); };
  refuse(view, cat("is on ", name(view.device), ", but this peer works on ", name(device),
                   ". Put the whole model on one device before the gossip starts."));
}

std::vector<TensorView> follow_memory(std::vector<TensorView> old,
                                      const std::vector<TensorView>& now) {
  std::map<std::string_view, const TensorView*> by_name;
  for (const TensorView& view : now) by_name[view.name] = &view;
  for (TensorView& view : old) {
    const auto found = by_name.find(view.name);
    if (view.name.empty() || found == by_name.end()) continue;
    const TensorView& moved = *found->second;
    if (moved.shape != view.shape || moved.dtype != view.dtype) continue;
    view.data = moved.data;
    view.strides = moved.strides;
    view.device = moved.device;
  }
  return old;
}

std::string TensorInfo::describe() const {
  const char* kind = "weight";
  if (role != Role::kWeight) kind = role == Role::kFrozen ? "frozen tensor" : "buffer";
  return cat(kind, " ", quote(name), " ", name_of(dtype), "[", join(shape), "]");
}

Layout::Layout(std::span<const TensorView> views) {
  if (views.size() > kMaxTensors) {
    throw InvalidArgument(
        cat("the model has ", views.size(), " tensors; the limit is ", kMaxTensors, "."));
  }
  std::set<std::string_view> names;
  for (const TensorView& view : views) {
    TensorInfo info = info_of(view);
    if (!view.name.empty() && !names.insert(view.name).second) refuse(view, "is listed twice.");
    check_memory(view, info.count);
    if (view.role == Role::kBuffer) buffers_.push_back(tensors_.size());
    if (view.role == Role::kFrozen) frozen_.push_back(tensors_.size());
    if (info.is_outside_flat_mean()) outside_flat_mean_.push_back(tensors_.size());
    if (view.role == Role::kWeight) {
      if (!is_float(view.dtype)) {
        refuse(view, cat("is ", name_of(view.dtype),
                         ". Weights must be float32, float64, float16 or bfloat16."));
      }
      weights_.push_back(tensors_.size());
      info.flat = flat_size_;
      parameters_ += info.count;
      flat_size_ += (info.count + kAlignment - 1) / kAlignment * kAlignment;
    }
    tensors_.push_back(std::move(info));
  }
  check_apart(views, tensors_);
}

std::string Layout::describe() const {
  std::string text;
  for (const TensorInfo& info : tensors_) text += info.describe() + "\n";
  return text;
}

std::optional<std::pair<std::string_view, std::string_view>> first_difference(
    std::string_view one, std::string_view other) {
  if (one == other) return std::nullopt;
  const std::string_view shared(one.begin(), std::ranges::mismatch(one, other).in1);
  const std::size_t start = shared.rfind('\n') + 1;
  const auto line = [start](std::string_view text) {
    text.remove_prefix(start);
    return text.empty() ? "no more tensors" : text.substr(0, text.find('\n'));
  };
  return std::pair(line(one), line(other));
}

void Layout::check_same(std::span<const TensorView> views) const {
  const auto refuse_change = [](const std::string& change) {
    throw InvalidArgument(cat("the model has changed since gossip began: ", change,
                              ". Close the gossip on every peer, then start a new one."));
  };
  for (std::size_t i = 0; i < std::max(views.size(), tensors_.size()); ++i) {
    if (i >= views.size()) refuse_change(cat(tensors_[i].describe(), " is gone"));
    const TensorView& view = views[i];
    if (i >= tensors_.size()) refuse_change(cat(info_of(view).describe(), " is new"));
    const TensorInfo& was = tensors_[i];
    if (view.name != was.name || view.shape != was.shape || view.dtype != was.dtype ||
        view.role != was.role) {
      refuse_change(cat(was.describe(), " is now ", info_of(view).describe()));
    }
    check_memory(view, was.count);
  }
  check_apart(views, tensors_);
}

}  // namespace rumor
