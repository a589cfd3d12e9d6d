#include "algorithms/node/bootstrap_tensors.h"

#include <algorithm>

#include "algorithms/node/received_tensor.h"
#include "algorithms/node/validation.h"
#include "core/buffer/checksum.h"

namespace rumor {
namespace {

// Where each state buffer that joiners get starts in the executor's memory.
std::vector<std::size_t> offsets_for_joiners(const EngineContext& context) {
  std::vector<std::size_t> offsets;
  for (std::size_t i = 0; i < context.rule.states.size(); ++i) {
    if (context.rule.states[i].given_to_joiners)
      offsets.push_back(context.schedule.state_size() + i * context.layout().flat_size());
  }
  return offsets;
}

}  // namespace

Payload checksum_tensors(Executor& executor) {
  const std::size_t count = executor.layout().tensors().size();
  const Bytes checksums((count + 1) * sizeof(std::uint64_t));
  for (std::size_t tensor = 0; tensor < count; ++tensor)
    checksums.as<std::uint64_t>()[tensor] = executor.checksum_of(tensor);
  checksums.as<std::uint64_t>()[count] = checksum(executor.binding().start_attachment.as());
  return {checksums};
}

Payload serve_starting_weights(const EngineContext& context, Executor& executor,
                               const Payload& checksums, bool founding) {
  const Layout& layout = context.layout();
  Payload parts(layout.tensors().size());
  for (std::size_t tensor = 0; tensor < parts.size(); ++tensor) {
    if (checksums.empty() && layout[tensor].role == Role::kFrozen) continue;
    const Bytes values = executor.read_tensor(tensor);
    if (checksums.empty() || checksum(values.as()) != checksums[0].as<std::uint64_t>()[tensor])
      parts[tensor] = values;
  }
  for (const std::size_t offset : offsets_for_joiners(context)) {
    parts.push_back(founding ? Bytes()
                             : to_bytes(text_of(std::as_bytes(
                                   executor.read_memory().subspan(offset, layout.flat_size())))));
  }
  return parts;
}

void add_start_attachment(Executor& executor, const Payload& checksums, Payload& parts) {
  const Bytes& attachment = executor.binding().start_attachment;
  if (!checksums.empty() && !attachment.empty() &&
      checksum(attachment.as()) != checksums[0].as<std::uint64_t>().back())
    parts.push_back(attachment);
}

std::optional<std::size_t> find_differing_frozen(Executor& executor, const Payload& checksums) {
  for (std::size_t number = 0; const std::size_t tensor : executor.layout().frozen()) {
    if (executor.frozen_at_start()[number++] != checksums[0].as<std::uint64_t>()[tensor])
      return tensor;
  }
  return std::nullopt;
}

void load_starting_weights(const EngineContext& context, Executor& executor,
                           const Tensors& tensors) {
  const Payload& parts = tensors.payload;
  const std::size_t count = context.layout().tensors().size();
  const std::vector<std::size_t> offsets = offsets_for_joiners(context);
  executor.write_memory([&](std::span<float> memory) {
    for (std::size_t i = count; i < std::min(parts.size(), count + offsets.size()); ++i)
      std::ranges::copy(parts[i].as<float>(), memory.data() + offsets[i - count]);
  });
  for (std::size_t i = 0; i < std::min(count, parts.size()); ++i) {
    if (parts[i].empty()) continue;
    if (context.layout()[i].role == Role::kWeight) {
      executor.backend().write_tensor(i, parts[i].data());
    } else {
      write_received_tensor(executor, i, parts[i].as(), tensors.founding);
    }
  }
  if (parts.size() > count + offsets.size()) {
    executor.binding().start_attachment = parts.back();
    executor.binding().has_new_start_attachment = true;
  }
  executor.remember_frozen();
  executor.capture_or_refuse();
}

std::optional<std::size_t> size_of_part(const EngineContext& context, std::size_t part) {
  const std::size_t tensors = context.layout().tensors().size();
  if (part < tensors) return context.layout()[part].bytes();
  if (part - tensors < offsets_for_joiners(context).size()) return context.flat_bytes();
  return std::nullopt;
}

bool is_valid_tensor_piece(const EngineContext& context, const TensorPiece& piece) {
  const std::size_t size = size_of_part(context, piece.part).value_or(0);
  if (piece.offset >= size || piece.offset % context.piece_bytes() != 0 ||
      piece.payload.size() != 1 ||
      piece.payload[0].size() != std::min(context.piece_bytes(), size - piece.offset))
    return false;
  const Layout& layout = context.layout();
  const TensorInfo info = piece.part < layout.tensors().size() ? layout[piece.part] : TensorInfo();
  return info.role != Role::kWeight || is_finite(info, piece.payload[0]);
}

bool are_valid_starting_weights(const EngineContext& context, const Payload& parts) {
  const Layout& layout = context.layout();
  const std::size_t tensors = layout.tensors().size();
  const std::size_t states = offsets_for_joiners(context).size();
  if (parts.size() != tensors + states && parts.size() != tensors + states + 1)
    return parts.empty();
  const auto fits = [](const Bytes& part, const TensorInfo& info) {
    return part.empty() ||
           (part.size() == info.bytes() && (info.role != Role::kWeight || is_finite(info, part)));
  };
  const auto is_flat = [&](const Bytes& part) {
    return part.empty() || is_valid_flat(layout, part);
  };
  return std::ranges::equal(Pieces(parts).first(tensors), layout.tensors(), fits) &&
         std::ranges::all_of(Pieces(parts).subspan(tensors, states), is_flat);
}

}  // namespace rumor
