#pragma once

#include <rumor/torch.h>

#include <map>

#include "core/buffer/bytes.h"

// Turns buffers into an attachment, as in BindingState, and back. It is the file that `torch.save`
// makes of a dict.
namespace rumor {

/// Throws InvalidArgument if the buffers are too large.
Bytes pack_buffers(const Gossip::NamedTensors& buffers);
std::map<std::string, at::Tensor> unpack_buffers(const Bytes& attachment);

/// Gives a buffer the shape, the type and the values of another tensor.
void replace_buffer(const at::Tensor& buffer, const at::Tensor& values);

}  // namespace rumor
