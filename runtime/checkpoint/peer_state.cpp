#include "runtime/checkpoint/peer_state.h"

#include <rumor/error.h>

#include <array>

#include "algorithms/collectives/tree_mean.h"
#include "algorithms/node/validation.h"
#include "core/backend/cpu/loops.h"
#include "core/util/text.h"
#include "runtime/checkpoint/archive.h"

namespace rumor {
namespace {

constexpr std::string_view kKind = "Peer";

using ClockWords = std::array<std::uint64_t, 3>;

std::string raw_name(std::size_t tensor) { return cat("raw/", tensor); }

std::string describe_codecs(const Schedule& schedule) {
  return cat(name_of(schedule.algorithm()), " ", schedule.compression().spec(),
             schedule.compression().corrects_skew ? " with skew_correction" : "");
}

}  // namespace

std::vector<std::byte> pack_state(const Schedule& schedule, const PeerState& state) {
  const std::string tensors = schedule.layout().describe();
  const std::string codecs = describe_codecs(schedule);
  const ClockWords clock = {state.clock.round, state.clock.progress, state.clock.unmixed ? 1U : 0U};
  Archive::Sections sections = {{"tensors", std::as_bytes(std::span(tensors))},
                                {"clock", std::as_bytes(std::span(clock))},
                                {"live", state.tensors.live.as()},
                                {"published", state.tensors.published.as()}};
  for (std::size_t tensor = 0; tensor < state.tensors.raw.size(); ++tensor) {
    sections[raw_name(tensor)] = state.tensors.raw[tensor].as();
  }
  if (!state.tensors.memory.empty()) {
    sections["codecs"] = std::as_bytes(std::span(codecs));
    sections["memory"] = state.tensors.memory.as();
  }
  return Archive::pack(kKind, sections);
}

PeerState unpack_state(const Schedule& schedule, std::span<const std::byte> bytes) {
  const Layout& layout = schedule.layout();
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
  PeerState state = {{clock[0], clock[1], clock[2] != 0},
                     {copy("live", flat), copy("published", flat), {}}};
  if (archive.has("codecs") && text_of(archive.get("codecs")) == describe_codecs(schedule)) {
    state.tensors.memory = copy("memory", Executor::memory_size(schedule) * sizeof(float));
  }
  bool finite = cpu::all_finite(state.tensors.memory.as<float>());
  for (std::size_t tensor = 0; tensor < layout.tensors().size(); ++tensor) {
    const TensorInfo& info = layout[tensor];
    const bool is_weight = info.role == Role::kWeight && !archive.get(raw_name(tensor)).empty();
    const Bytes raw =
        copy(raw_name(tensor), is_weight || info.role == Role::kBuffer ? info.bytes() : 0);
    finite = finite && (!is_weight || is_finite(info, raw));
    state.tensors.raw.push_back(raw);
  }
  if (!finite || std::max(clock[0], clock[1]) >= kMaxCount / 2 ||
      !is_valid_flat(layout, state.tensors.live) ||
      !is_valid_flat(layout, state.tensors.published)) {
    throw Damaged("it holds values that cannot be");
  }
  return state;
}

}  // namespace rumor
