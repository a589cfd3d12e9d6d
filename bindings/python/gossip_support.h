#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "algorithms/node/binding_state.h"

namespace rumor::python {

/// The engine may be the last to release the state, and does so without the GIL. So Python only
/// holds a share of it.
struct SharedBindingState {
  std::shared_ptr<BindingState> it = std::make_shared<BindingState>();
};

/// Binds what only `rumor.torch` and the frameworks' integrations need.
void bind_gossip_support(nanobind::module_& module);

}  // namespace rumor::python
