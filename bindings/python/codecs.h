#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/typing.h>

#include <memory>

#include "core/codec/codec.h"

namespace rumor::python {

using Makers = nanobind::typed<nanobind::dict, nanobind::str, nanobind::any>;

/// `makers` maps each name to a function that takes the options, as pairs of strings, and returns
/// what `_custom.py` calls an Adapter.
std::shared_ptr<const ExtraCodecs> wrap_codecs(const nanobind::dict& makers);

void bind_codec(nanobind::module_& module);

}  // namespace rumor::python
