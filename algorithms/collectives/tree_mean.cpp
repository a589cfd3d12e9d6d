#include "algorithms/collectives/tree_mean.h"

#include <cmath>

#include "core/backend/cpu/kernels.h"
#include "core/backend/cpu/loops.h"

namespace rumor {
namespace {

// Subtrees send means and not sums, and each is weighed in float64. So nothing overflows, and equal
// values give exactly that value. NaN or Inf in one peer's buffer gives way to the others' values.
template <typename Real>
void blend(std::span<Real> own, std::size_t part, const ContributeTask& task) {
  if (task.shares.empty()) return;
  for (std::size_t i = 0; i < own.size(); ++i) {
    const bool sound = task.counts && std::isfinite(own[i]);
    double sum = sound ? own[i] : 0;
    double peers = sound ? 1 : 0;
    bool equal = true;
    for (const auto& share : task.shares) {
      const Real value = share.payload[part].as<Real>()[i];
      if (!std::isfinite(value)) continue;
      equal = equal && value == own[i];
      sum += static_cast<double>(share.peers) * value;
      peers += static_cast<double>(share.peers);
    }
    if (!equal) own[i] = static_cast<Real>(sum / peers);
  }
}

std::size_t buffer_bytes(const TensorInfo& buffer, bool final) {
  if (is_float(buffer.dtype)) return buffer.count * sizeof(double);
  return final ? buffer.bytes() : 0;
}

Array unpack_buffer(const TensorInfo& buffer, const Bytes& part) {
  Array array{buffer.name, buffer.shape, buffer.dtype, std::vector<std::byte>(buffer.bytes())};
  if (is_float(buffer.dtype)) {
    from_doubles(buffer.dtype, part.as<double>(), array.bytes.data());
  } else {
    std::ranges::copy(part.as(), array.bytes.begin());
  }
  return array;
}

Array unpack_weight(const TensorInfo& weight, const Bytes& flat, DType dtype) {
  const auto values = flat.as<float>().subspan(weight.flat, weight.count);
  Array array{weight.name, weight.shape, dtype,
              std::vector<std::byte>(weight.count * size_of(dtype))};
  if (is_half(dtype)) {
    cpu::narrow(dtype, values, reinterpret_cast<std::uint16_t*>(array.bytes.data()));
  } else {
    std::ranges::copy(std::as_bytes(values), array.bytes.begin());
  }
  return array;
}

}  // namespace

Payload contribute(const Layout& layout, Backend& backend, const ContributeTask& task) {
  if (!task.counts && task.shares.empty()) return {};
  Payload mean = {zeroed_floats(layout.flat_size())};
  backend.read_live(mean[0].as<float>());
  blend(mean[0].as<float>(), 0, task);
  for (const std::size_t tensor : layout.buffers()) {
    const TensorInfo& buffer = layout[tensor];
    const Bytes part(buffer_bytes(buffer, task.root));
    if (is_float(buffer.dtype)) {
      const Bytes raw(buffer.bytes());
      backend.read_tensor(tensor, raw.data());
      to_doubles(buffer.dtype, raw.data(), part.as<double>());
      blend(part.as<double>(), mean.size(), task);
    } else if (task.root) {
      backend.read_tensor(tensor, part.data());
    }
    mean.push_back(part);
  }
  return mean;
}

bool is_valid_mean(const Layout& layout, const Payload& mean, bool final) {
  const auto& buffers = layout.buffers();
  if (mean.size() != 1 + buffers.size() || !is_valid_flat(layout, mean[0])) return false;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (mean[1 + i].size() != buffer_bytes(layout[buffers[i]], final)) return false;
  }
  return true;
}

void adopt_mean(const Layout& layout, Backend& backend, const Payload& mean) {
  backend.write_published(mean[0].as<float>());
  backend.roll_back();
  std::size_t part = 1;
  for (const std::size_t tensor : layout.buffers()) {
    backend.write_tensor(tensor, unpack_buffer(layout[tensor], mean[part++]).bytes.data());
  }
}

std::vector<Array> unpack_mean(const Layout& layout, const Payload& mean) {
  std::vector<Array> arrays;
  std::size_t part = 1;
  for (const TensorInfo& info : layout.tensors()) {
    if (info.role == Role::kWeight) arrays.push_back(unpack_weight(info, mean[0], info.dtype));
    if (info.role == Role::kBuffer) arrays.push_back(unpack_buffer(info, mean[part++]));
  }
  return arrays;
}

std::vector<Array> unpack_flat(const Layout& layout, const Bytes& flat) {
  std::vector<Array> arrays;
  for (const std::size_t tensor : layout.weights()) {
    arrays.push_back(unpack_weight(layout[tensor], flat, DType::kFloat32));
  }
  return arrays;
}

bool is_valid_flat(const Layout& layout, const Bytes& flat) {
  return flat.size() == layout.flat_size() * sizeof(float) && cpu::all_finite(flat.as<float>());
}

}  // namespace rumor
