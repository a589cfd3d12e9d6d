#pragma once

#include <rumor/tensor.h>

#include <vector>

#include "algorithms/node/tasks.h"
#include "core/backend/backend.h"
#include "core/tensor/layout.h"

// The arithmetic of `average()`.
//
// A mean has a flat copy of the weights, then a part a buffer. Float buffers are float64. Other
// buffers are empty on the way up the tree, and are the root's own on the way down.
namespace rumor {

/// The mean of the back end's tensors and the children's means, each weighted by its peers.
Payload contribute(const Layout& layout, Backend& backend, const ContributeTask& task);

[[nodiscard]] bool is_valid_mean(const Layout& layout, const Payload& mean, bool final);

/// Makes a valid final mean the back end's tensors and its published weights.
void adopt_mean(const Layout& layout, Backend& backend, const Payload& mean);

/// The weights and buffers of a valid final mean, each in its own type.
std::vector<Array> unpack_mean(const Layout& layout, const Payload& mean);

/// The weights in a flat copy, as float32.
std::vector<Array> unpack_flat(const Layout& layout, const Bytes& flat);

/// Whether this is a flat copy with only finite values.
[[nodiscard]] bool is_valid_flat(const Layout& layout, const Bytes& flat);

}  // namespace rumor
