#include "bindings/python/arrays.h"

#include <rumor/error.h>

#include <memory>

#include "core/tensor/dtype.h"
#include "core/util/text.h"

namespace rumor::python {
namespace {

DType dtype_of(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  switch (static_cast<Code>(dtype.code)) {
    case Code::Float:
      if (dtype.bits == 16) return DType::kFloat16;
      if (dtype.bits == 32) return DType::kFloat32;
      if (dtype.bits == 64) return DType::kFloat64;
      break;
    case Code::Bfloat:
      return DType::kBFloat16;
    case Code::Complex:
      if (dtype.bits == 64) return DType::kComplex64;
      if (dtype.bits == 128) return DType::kComplex128;
      break;
    case Code::Bool:
      return DType::kBool;
    case Code::Int:
      if (dtype.bits == 8) return DType::kInt8;
      break;
    default:
      break;
  }
  return opaque_dtype(dtype.bits / 8);
}

nb::ndarray<nb::ro> borrow(const std::string& name, const nb::object& object, Role role) {
  const auto refuse = [&](const char* problem) {
    throw InvalidArgument(cat("tensor ", quote(name), " ", problem));
  };
  nb::ndarray<nb::ro> array;
  if (!nb::try_cast(object, array, false)) {
    refuse("is not a NumPy or DLPack array of plain numbers. Detach a PyTorch parameter first.");
  }
  // Pinned memory is host memory.
  if (const int type = array.device_type(); type != nb::device::cpu::value &&
                                            type != nb::device::cuda_host::value &&
                                            type != nb::device::cuda::value) {
    refuse("is neither in host memory nor on a CUDA device.");
  }
  if (nb::ndarray<> writable; role == Role::kWeight && !nb::try_cast(object, writable, false)) {
    refuse("is read-only, but must be updated in place. Pass a copy.");
  }
  return array;
}

}  // namespace

Borrowed::Borrowed(const Entries& entries) {
  for (const auto& [name, object, role] : entries) {
    const auto& array = arrays.emplace_back(borrow(name, object, role));
    TensorView view{name, const_cast<void*>(array.data()), {}, {}, dtype_of(array.dtype()), role};
    if (array.device_type() == nb::device::cuda::value) view.device = array.device_id();
    for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
      view.shape.push_back(static_cast<std::int64_t>(array.shape(axis)));
      view.strides.push_back(array.stride(axis));
    }
    views.push_back(std::move(view));
  }
}

Copies hand_over(std::vector<Array> arrays) {
  using Bytes = std::vector<std::byte>;
  Copies copies;
  for (Array& array : arrays) {
    auto bytes = std::make_unique<Bytes>(std::move(array.bytes));
    const nb::capsule owner(bytes.get(), [](void* it) noexcept { delete static_cast<Bytes*>(it); });
    Bytes& owned = *bytes.release();
    copies.emplace_back(array.name, name_of(array.dtype), array.shape,
                        nb::ndarray<nb::numpy, std::uint8_t>(owned.data(), {owned.size()}, owner));
  }
  return copies;
}

}  // namespace rumor::python
