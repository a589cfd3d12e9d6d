#pragma once

#include <memory>

#include "core/codec.h"

namespace rumor {

/// Builds the codec that `spec` names, which takes its options from it.
std::unique_ptr<BlockCodec> make_block_codec(CodecSpec& spec);

}  // namespace rumor
