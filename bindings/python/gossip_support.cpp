#include "bindings/python/gossip_support.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "bindings/common/model_tracker.h"
#include "runtime/discovery/discovery.h"
#include "runtime/util/log.h"

namespace rumor::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

nb::bytes to_python(const Bytes& bytes) { return nb::bytes(bytes.data(), bytes.size()); }
Bytes from_python(const nb::bytes& bytes) { return to_bytes({bytes.c_str(), bytes.size()}); }

// Any thread may drop the result, with or without the GIL.
std::shared_ptr<nb::object> share_between_threads(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* it) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire acquire;
            delete it;
          }};
}

DeviceAllocator wrap_allocator(nb::object function) {
  return [allocate = share_between_threads(std::move(function))](std::size_t bytes, int device) {
    const nb::gil_scoped_acquire acquire;
    try {
      const nb::object memory = (*allocate)(bytes, device);
      if (memory.is_none()) return std::shared_ptr<void>();
      return std::shared_ptr<void>(share_between_threads(memory),
                                   std::bit_cast<void*>(nb::cast<std::uintptr_t>(memory[1])));
    } catch (const nb::python_error& error) {
      throw Error(error.what());
    }
  };
}

void bind_model_tracker(nb::module_& module) {
  using Tensor = ModelTracker::Tensor;
  using Slot = ModelTracker::Slot;
  using Plan = ModelTracker::Plan;
  using Effects = ModelTracker::Effects;
  nb::class_<Tensor>(module, "TrackedTensor", "One tensor, as ModelTracker sees it.")
      .def(nb::init<std::string, std::uintptr_t, std::string, Role, std::string>(), "name"_a,
           "object"_a, "memory"_a, "role"_a, "form"_a);
  nb::class_<Slot>(module, "Slot", "One tensor to give the engine.")
      .def_ro("name", &Slot::name)
      .def_ro("role", &Slot::role)
      .def_ro("index", &Slot::index);
  nb::class_<Plan>(module, "Plan", "What to give the engine.")
      .def_ro("slots", &Plan::slots)
      .def_ro("loose", &Plan::loose)
      .def_ro("reopens", &Plan::reopens);
  nb::class_<Effects>(module, "Effects", "What the engine did during a call.")
      .def_ro("rolled_back", &Effects::rolled_back)
      .def_ro("jumped", &Effects::jumped)
      .def_ro("wrote_weights", &Effects::wrote_weights)
      .def_ro("wrote_buffers", &Effects::wrote_buffers);
  nb::class_<ModelTracker>(module, "ModelTracker", "Decides what a change to a model means.")
      .def(nb::init())
      .def("read", &ModelTracker::read, "model"_a, "optimized"_a, "Chooses the engine's tensors.")
      .def("accept", &ModelTracker::accept, "Returns whether a weight was replaced.")
      .def("effects_since_last_call", &ModelTracker::effects_since_last_call, "stats"_a,
           "Compares the stats with the last ones.");
  module.attr("MOVED_WITHOUT_ROUND") = ModelTracker::kMovedWithoutRound;
  module.attr("FAR_IN_STEPS") = ModelTracker::kFarInSteps;
}

void bind_binding_state(nb::module_& module) {
  using Shared = SharedBindingState;
  nb::class_<Shared> state(module, "BindingState", "See rumor::BindingState.");
  const auto bind_field = [&]<typename Value>(const char* name, Value BindingState::* field) {
    state.def_prop_rw(
        name, [field](const Shared& self) { return (*self.it).*field; },
        [field](Shared& self, Value value) { (*self.it).*field = std::move(value); });
  };
  bind_field("first_step", &BindingState::first_step);
  bind_field("ranks_per_peer", &BindingState::ranks_per_peer);
  bind_field("first_gradient", &BindingState::first_gradient);
  bind_field("resync_is_repair", &BindingState::resync_is_repair);
  bind_field("has_joined", &BindingState::has_joined);
  bind_field("is_awaited", &BindingState::is_awaited);
  const auto take_start = [](Shared& self) -> std::optional<nb::bytes> {
    if (!std::exchange(self.it->has_new_start_attachment, false)) return std::nullopt;
    return to_python(self.it->start_attachment);
  };
  const auto take = [](Shared& self) -> std::optional<nb::bytes> {
    const std::optional<Bytes> received = std::exchange(self.it->received_attachment, std::nullopt);
    return received ? std::optional(to_python(*received)) : std::nullopt;
  };
  state.def(nb::init())
      .def(
          "use_allocator",
          [](Shared& self, nb::object allocate) {
            self.it->allocator = wrap_allocator(std::move(allocate));
          },
          "allocate"_a,
          "`allocate(bytes, device)` returns an object that owns that much GPU memory, and the "
          "address. Without memory, it returns None.")
      .def(
          "attach_to_start",
          [](Shared& self, const nb::bytes& it) { self.it->start_attachment = from_python(it); },
          "attachment"_a, "Sets the attachment of the starting weights.")
      .def(
          "attach",
          [](Shared& self, const nb::bytes& it) { self.it->attachment = from_python(it); },
          "attachment"_a, "Sets the attachment of the next average or checkpoint.")
      .def("take_start_attachment", take_start, "The first peer's, if it differs from this one's.")
      .def("take_attachment", take, "That of the last average or of a loaded checkpoint.");
  module.attr("MAX_ATTACHMENT_BYTES") = BindingState::kMaxAttachmentBytes;
}

// A newcomer learns its place only from the run. Until then it counts as the second of one.
std::pair<Rank, std::size_t> find_place(const Options& options) {
  const ClusterSpec cluster = discover(options);
  if (cluster.join) return {1, 1};
  return {cluster.id(), cluster.topology.names.size()};
}

}  // namespace

void bind_gossip_support(nb::module_& module) {
  bind_model_tracker(module);
  bind_binding_state(module);
  module.def("find_place", find_place, "options"_a, "The rank and size that a peer would have.");
  module.def(
      "warn", [](const std::string& peer, const std::string& text) { Log(peer).warn(text); },
      "peer"_a, "text"_a, "Logs a warning as the engine does.");
}

}  // namespace rumor::python
