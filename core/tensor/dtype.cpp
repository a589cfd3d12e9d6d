#include "core/tensor/dtype.h"

#include <rumor/error.h>

#include <array>

#include "core/buffer/bytes.h"
#include "core/tensor/half.h"
#include "core/util/invariant.h"

namespace rumor {
namespace {

struct Traits {
  std::string_view name;
  std::size_t size;
};

// These are in the order of DType.
constexpr std::array<Traits, 12> kTraits = {{{"float32", 4},
                                             {"float16", 2},
                                             {"bfloat16", 2},
                                             {"float64", 8},
                                             {"int8", 1},
                                             {"int16", 2},
                                             {"int32", 4},
                                             {"int64", 8},
                                             {"uint8", 1},
                                             {"bool", 1},
                                             {"complex64", 8},
                                             {"complex128", 16}}};

double read_float(DType dtype, const std::byte* from) {
  if (dtype == DType::kFloat16) return Float16::widen(load<std::uint16_t>(from));
  if (dtype == DType::kBFloat16) return BFloat16::widen(load<std::uint16_t>(from));
  return dtype == DType::kFloat32 ? load<float>(from) : load<double>(from);
}

void write_float(DType dtype, double value, std::byte* to) {
  const auto single = static_cast<float>(value);
  if (dtype == DType::kFloat16) return store(to, Float16::narrow(single));
  if (dtype == DType::kBFloat16) return store(to, BFloat16::narrow(single));
  return dtype == DType::kFloat32 ? store(to, single) : store(to, value);
}

}  // namespace

std::string_view name_of(DType dtype) { return kTraits.at(static_cast<std::size_t>(dtype)).name; }
std::size_t size_of(DType dtype) { return kTraits.at(static_cast<std::size_t>(dtype)).size; }

DType opaque_dtype(std::size_t size) {
  for (const DType dtype : {DType::kUInt8, DType::kInt16, DType::kInt32, DType::kInt64}) {
    if (size_of(dtype) == size) return dtype;
  }
  throw InvalidArgument("a tensor's values must take 1, 2, 4 or 8 bytes each.");
}

void to_doubles(DType dtype, const std::byte* from, std::span<double> to) {
  RUMOR_ASSERT(is_float(dtype));
  const std::size_t size = size_of(dtype);
  for (std::size_t i = 0; i < to.size(); ++i) to[i] = read_float(dtype, from + i * size);
}

void from_doubles(DType dtype, std::span<const double> from, std::byte* to) {
  RUMOR_ASSERT(is_float(dtype));
  const std::size_t size = size_of(dtype);
  for (std::size_t i = 0; i < from.size(); ++i) write_float(dtype, from[i], to + i * size);
}

}  // namespace rumor
