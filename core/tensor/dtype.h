#pragma once

#include <rumor/tensor.h>

#include <span>
#include <string_view>

namespace rumor {

std::string_view name_of(DType dtype);
std::size_t size_of(DType dtype);

/// Returns a type of that size, to stand for one that Rumor does not know. Such values are only
/// copied, so their size is all that matters.
DType opaque_dtype(std::size_t size);

inline bool is_half(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }
inline bool is_float(DType dtype) {
  return is_half(dtype) || dtype == DType::kFloat32 || dtype == DType::kFloat64;
}

/// These convert between contiguous values of a float type and doubles.
void to_doubles(DType dtype, const std::byte* from, std::span<double> to);
void from_doubles(DType dtype, std::span<const double> from, std::byte* to);

}  // namespace rumor
