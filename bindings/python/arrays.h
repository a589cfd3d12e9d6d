#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <rumor/tensor.h>

#include <string>
#include <tuple>
#include <vector>

// Converts between Python's arrays and the engine's views.
namespace rumor::python {

namespace nb = nanobind;

using Entries = std::vector<std::tuple<std::string, nb::object, Role>>;

/// Views of Python's arrays, which stay alive while this does. Use it with the GIL held.
struct Borrowed {
  /// Never copies. Throws InvalidArgument, naming the array, if it cannot be updated in place.
  explicit Borrowed(const Entries& entries);

  /// Also keeps the other's arrays alive.
  void keep(const Borrowed& other) {
    arrays.insert(arrays.end(), other.arrays.begin(), other.arrays.end());
  }

  std::vector<TensorView> views;
  std::vector<nb::ndarray<nb::ro>> arrays;
};

/// Each array's name, type, shape and bytes.
using Copies = std::vector<std::tuple<std::string, std::string, std::vector<std::int64_t>,
                                      nb::ndarray<nb::numpy, std::uint8_t>>>;

Copies hand_over(std::vector<Array> arrays);

}  // namespace rumor::python
