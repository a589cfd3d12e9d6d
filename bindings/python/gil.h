#pragma once

#include <nanobind/nanobind.h>
#include <rumor/error.h>

namespace rumor::python {

namespace nb = nanobind;

/// Runs `work` without the GIL. If a signal handler raised an exception meanwhile, that one is
/// thrown.
template <typename Work>
void unlocked(const Work& work) {
  try {
    const nb::gil_scoped_release release;
    work();
  } catch (const Error&) {
    if (PyErr_Occurred() == nullptr) throw;
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
}

}  // namespace rumor::python
