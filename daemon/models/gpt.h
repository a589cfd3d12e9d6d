#pragma once

#include <memory>

#include "daemon/models/built_in_model.h"

namespace rumor::daemon {

/// A decoder-only transformer in the layout of GPT-2 (Radford et al., 2019), with no dropout and
/// with an output layer of its own. It maps tokens [N, T] to logits [N, T, vocabulary].
std::unique_ptr<BuiltInModel> make_gpt(const GptSpec& spec, std::int64_t vocabulary);

}  // namespace rumor::daemon
