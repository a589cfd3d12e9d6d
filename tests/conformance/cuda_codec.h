#pragma once

#include <span>
#include <vector>

#include "core/codec/codec.h"

// `Codec::encode` and `Codec::decode` for values in device memory, so that each CUDA coder can be
// checked outside a round. Both throw InvalidArgument if the codec has no kernel.
namespace rumor::cuda {

std::vector<std::byte> encode(const Codec& codec, std::span<const float> values,
                              const EncodeContext& context, int device, void* stream);
void decode(const Codec& codec, std::span<const std::byte> payload, std::span<float> values,
            int device, void* stream);

}  // namespace rumor::cuda
