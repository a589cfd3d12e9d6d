#include "runtime/checkpoint/peer_state.h"

#include <rumor/error.h>

#include <array>

#include "algorithms/node/validation.h"
#include "core/backend/cpu/loops.h"
#include "core/util/float_mode.h"
#include "core/util/text.h"
#include "runtime/checkpoint/archive.h"

namespace rumor {
namespace {

constexpr std::string_view kKind = "Peer";

using ClockWords = std::array<std::uint64_t, 3>;
using SamplerWords = std::array<std::uint64_t, 2>;  // The id of a data set, and the position in it.

// One entry of the section "references".
struct ReferenceHeader {
  std::uint64_t neighbour;
  std::uint64_t id;
  double cold_turns;
};

std::string reference_name(std::size_t index) { return cat("reference/", index); }

std::vector<Reference> unpack_references(const Archive& archive, const Layout& layout) {
  constexpr double kMostColdTurns = 64;
  const auto headers = archive.has("references") ? archive.get("references") : Archive::Section();
  std::vector<Reference> references;
  for (std::size_t i = 0; i < headers.size() / sizeof(ReferenceHeader); ++i) {
    const auto [neighbour, id, cold_turns] =
        load<ReferenceHeader>(&headers[i * sizeof(ReferenceHeader)]);
    const Bytes values =
        to_bytes(text_of(archive.get(reference_name(i), layout.flat_size() * sizeof(float))));
    if (!is_valid_flat(layout, values) || !(cold_turns <= kMostColdTurns))
      throw Damaged("a link's reference holds values that are out of range, or not finite");
    references.push_back({neighbour, id, cold_turns, 0, values});
  }
  return references;
}

SamplerPositions unpack_sampler_positions(const Archive& archive) {
  const auto section = archive.has("samplers") ? archive.get("samplers") : Archive::Section();
  SamplerPositions positions;
  for (std::size_t i = 0; i < section.size() / sizeof(SamplerWords); ++i) {
    const auto [data_set, position] = load<SamplerWords>(&section[i * sizeof(SamplerWords)]);
    if (i >= kMaxDataSets || position >= kMaxCount / 2)
      throw Damaged("its samplers are out of range");
    positions[data_set] = position;
  }
  return positions;
}

std::string raw_name(std::size_t tensor) { return cat("raw/", tensor); }

// Names what the memory belongs to. Format 1 does not list the states that follow from the codec.
std::string describe_memory(const EngineContext& context) {
  std::string text = cat(context.options.algorithm, " ", context.options.codec);
  if (context.rule.sends == UpdateRule::Sends::kNothing) return text;
  for (const UpdateRule::State& state : context.rule.states) text += " with " + state.name;
  return text;
}

// Under allreduce, the remainder comes last, and only one of the checkpoint and this peer may have
// one.
Bytes unpack_memory(const Archive& archive, const EngineContext& context) {
  const std::size_t needed = context.memory_size() * sizeof(float);
  const std::size_t saved = archive.get("memory").size();
  const bool differs_by_remainder =
      context.rule.sends == UpdateRule::Sends::kNothing &&
      std::max(needed, saved) - std::min(needed, saved) == context.flat_bytes();
  const Archive::Section memory = archive.get("memory", differs_by_remainder ? saved : needed);
  return to_bytes(text_of(memory.first(std::min(needed, saved))));
}

}  // namespace

PeerState PeerState::read(Executor& executor, RestoreRequest node_state) {
  const IeeeMode ieee;
  const Layout& layout = executor.layout();
  PeerState state{std::move(node_state), zeroed_floats(layout.flat_size()),
                  executor.read_published(), Payload(layout.tensors().size()),
                  to_bytes(text_of(std::as_bytes(executor.read_memory())))};
  state.attachment = executor.binding().attachment;
  for (Reference& reference : state.node_state.references) {
    reference.values = Bytes(state.published.size());
    executor.backend().read_replica(reference.replica, reference.values.as<float>(), 0);
  }
  for (const std::size_t tensor : layout.buffers())
    state.raw[tensor] = executor.read_tensor(tensor);
  executor.backend().read_live(state.live.as<float>());
  if (!is_valid_flat(layout, state.live)) {
    state.live = state.published;
    return state;
  }
  for (const std::size_t tensor : layout.weights()) {
    const TensorInfo& info = layout[tensor];
    if (info.dtype == DType::kFloat32 || info.count == 0) continue;
    if (is_half(info.dtype))
      executor.backend().read_master(tensor, state.live.as<float>().subspan(info.flat, info.count));
    state.raw[tensor] = executor.read_tensor(tensor);
  }
  return state;
}

void PeerState::write(Executor& executor) const {
  const IeeeMode ieee;
  executor.set_weights(live.as<float>());
  executor.backend().write_published(published.as<float>());
  executor.write_memory(
      [this](std::span<float> to) { std::ranges::copy(memory.as<float>(), to.begin()); });
  for (std::size_t tensor = 0; tensor < raw.size(); ++tensor) {
    if (!raw[tensor].empty()) executor.backend().write_tensor(tensor, raw[tensor].data());
  }
  executor.binding().received_attachment = attachment;
}

std::vector<std::byte> PeerState::pack(const EngineContext& context) const {
  const std::string tensors = context.layout().describe();
  const std::string codecs = describe_memory(context);
  const auto& [clock, references, sampler_positions] = node_state;
  const ClockWords words = {clock.round, clock.progress, clock.unmixed ? 1U : 0U};
  Archive::Sections sections = {{"tensors", std::as_bytes(std::span(tensors))},
                                {"clock", std::as_bytes(std::span(words))},
                                {"live", live.as()},
                                {"published", published.as()}};
  for (std::size_t tensor = 0; tensor < raw.size(); ++tensor)
    sections[raw_name(tensor)] = raw[tensor].as();
  if (!memory.empty()) {
    sections["codecs"] = std::as_bytes(std::span(codecs));
    sections["memory"] = memory.as();
  }
  std::vector<ReferenceHeader> headers;
  for (const Reference& reference : references) {
    sections[reference_name(headers.size())] = reference.values.as();
    headers.push_back({reference.neighbour, reference.id, reference.cold_turns});
  }
  if (!headers.empty()) sections["references"] = std::as_bytes(std::span(headers));
  std::vector<SamplerWords> samplers;
  for (const auto& [data_set, position] : sampler_positions)
    samplers.push_back({data_set, position});
  if (!samplers.empty()) sections["samplers"] = std::as_bytes(std::span(samplers));
  if (!attachment.empty()) sections["attachment"] = attachment.as();
  return Archive::pack(kKind, sections);
}

std::vector<std::byte> PeerState::with_progress(std::span<const std::byte> bytes,
                                                std::uint64_t progress) {
  const Archive archive(bytes, kKind);
  auto clock = load<ClockWords>(archive.get("clock", sizeof(ClockWords)).data());
  clock[1] = progress;
  return archive.with("clock", std::as_bytes(std::span(clock)));
}

PeerState PeerState::unpack(const EngineContext& context, std::span<const std::byte> bytes) {
  const Layout& layout = context.layout();
  const Archive archive(bytes, kKind);
  const std::string tensors = layout.describe();
  if (const auto lines = first_difference(text_of(archive.get("tensors")), tensors)) {
    throw InvalidArgument(cat("the checkpoint is of another model: it has ",
                              printable(lines->first, 400), " where this one has ", lines->second,
                              "."));
  }
  const auto copy = [&](std::string_view name, std::size_t size) {
    return to_bytes(text_of(archive.get(name, size)));
  };
  const auto clock = load<ClockWords>(archive.get("clock", sizeof(ClockWords)).data());
  const std::size_t flat = layout.flat_size() * sizeof(float);
  PeerState state = {{{clock[0], clock[1], clock[2] != 0}, {}, unpack_sampler_positions(archive)},
                     copy("live", flat),
                     copy("published", flat)};
  if (archive.has("codecs") && text_of(archive.get("codecs")) == describe_memory(context)) {
    state.memory = unpack_memory(archive, context);
    state.node_state.references = unpack_references(archive, layout);
  }
  if (archive.has("attachment")) state.attachment = to_bytes(text_of(archive.get("attachment")));
  bool finite = cpu::all_finite(state.memory.as<float>());
  for (std::size_t tensor = 0; tensor < layout.tensors().size(); ++tensor) {
    const TensorInfo& info = layout[tensor];
    const bool is_weight = info.role == Role::kWeight && !archive.get(raw_name(tensor)).empty();
    const Bytes raw =
        copy(raw_name(tensor), is_weight || info.role == Role::kBuffer ? info.bytes() : 0);
    finite = finite && (!is_weight || is_finite(info, raw));
    state.raw.push_back(raw);
  }
  if (!finite || std::max(clock[0], clock[1]) >= kMaxCount / 2 ||
      !is_valid_flat(layout, state.live) || !is_valid_flat(layout, state.published)) {
    throw Damaged("it holds values that are out of range, or not finite");
  }
  return state;
}

}  // namespace rumor
