#pragma once

#include <nanobind/nanobind.h>

namespace rumor::python {

/// Adds what a rank of a group needs: its ShareServer, and on the first rank the Group.
void bind_group(nanobind::module_& module);

}  // namespace rumor::python
