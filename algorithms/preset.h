#pragma once

#include <rumor/options.h>

namespace rumor {

/// Returns the options with the values of their preset filled in, if they name one. Throws
/// InvalidArgument for an unknown preset.
Options with_preset(Options options);

}  // namespace rumor
