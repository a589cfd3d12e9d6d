#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "core/codec/codec.h"

namespace rumor {

/// The built-in codecs.
std::vector<std::string_view> codec_names();

/// Builds the codec that `spec` names, which takes its options from it. `extra` may be null.
std::unique_ptr<BlockCodec> make_block_codec(CodecSpec& spec, const ExtraCodecs* extra);

}  // namespace rumor
