#include "bindings/torch/loose_buffers.h"

#include <torch/csrc/jit/serialization/pickle.h>

#include "algorithms/node/binding_state.h"
#include "core/util/text.h"

namespace rumor {

Bytes pack_buffers(const Gossip::NamedTensors& buffers) {
  if (buffers.empty()) return {};
  c10::Dict<std::string, at::Tensor> all;
  for (const auto& [name, buffer] : buffers) all.insert(name, buffer.detach().cpu().clone());
  const std::vector<char> file = torch::jit::pickle_save(all);
  if (file.size() > BindingState::kMaxAttachmentBytes) {
    throw InvalidArgument(cat("the buffers that are sparse or have changed their shape, such as ",
                              quote(buffers[0].first), ", take ", file.size(),
                              " bytes; the limit is ", BindingState::kMaxAttachmentBytes, "."));
  }
  return to_bytes({file.data(), file.size()});
}

std::map<std::string, at::Tensor> unpack_buffers(const Bytes& attachment) {
  std::map<std::string, at::Tensor> buffers;
  if (attachment.empty()) return buffers;
  const std::span<const char> file = attachment.as<char>();
  const c10::IValue all = torch::jit::pickle_load({file.begin(), file.end()});
  for (const auto& entry : all.toGenericDict()) {
    if (entry.value().isTensor()) buffers[entry.key().toStringRef()] = entry.value().toTensor();
  }
  return buffers;
}

void replace_buffer(const at::Tensor& buffer, const at::Tensor& values) {
  buffer.set_data(values.to(buffer.device()).clone());
}

}  // namespace rumor
