// rumor._core: the engine, for the Python sources beside this file to wrap.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <rumor/peer.h>
#include <rumor/simulation.h>

#include <bit>
#include <limits>
#include <mutex>
#include <optional>

#include "algorithms/algorithm.h"
#include "algorithms/option_table.h"
#include "bindings/python/arrays.h"
#include "bindings/python/codecs.h"
#include "bindings/python/gil.h"
#include "bindings/python/gossip_support.h"
#include "bindings/python/group.h"
#include "bindings/python/process_exit.h"
#include "core/util/overloaded.h"
#include "core/util/text.h"
#include "runtime/group/group.h"

namespace rumor::python {
namespace {

using namespace nb::literals;

// Lets Python's signal handlers run during a wait. They only ever run on the main thread.
Options answering_signals(Options options) {
  const nb::object main = nb::module_::import_("threading").attr("main_thread")();
  options.interrupted = [ident = nb::cast<unsigned long>(main.attr("ident"))] {
    if (PyThread_get_thread_ident() != ident) return false;
    const nb::gil_scoped_acquire acquire;
    return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  };
  return options;
}

// Python knows a CUDA stream by its address.
void* stream_at(std::uintptr_t address) { return std::bit_cast<void*>(address); }

struct BoundPeer {
  BoundPeer(const Entries& entries, const Options& options)
      : tensors(entries), group(options.binding ? options.binding->group : nullptr) {
    unlocked([this, polled = answering_signals(options)] { peer.emplace(views(tensors), polled); });
  }

  // The peer of a group is given no entries, because its ranks hold the tensors.
  std::vector<TensorView> views(const Borrowed& given) const {
    return group ? group->read_tensors() : given.views;
  }

  Borrowed tensors;
  std::shared_ptr<Group> group;
  std::optional<Peer> peer;
};

std::vector<std::vector<TensorView>> views_of(const std::vector<Borrowed>& peers) {
  std::vector<std::vector<TensorView>> views;
  views.reserve(peers.size());
  for (const Borrowed& borrowed : peers) views.push_back(borrowed.views);
  return views;
}

struct BoundSimulation {
  BoundSimulation(const std::vector<Entries>& peers, const Options& options)
      : tensors(peers.begin(), peers.end()) {
    unlocked([&] { simulation.emplace(views_of(tensors), "", options); });
  }

  std::vector<Borrowed> tensors;
  std::mutex mutex;  // Serializes the calls, which run without the GIL.
  std::optional<Simulation> simulation;
};

// Calls a method of the engine without the GIL, and converts its result for Python.
template <typename Result, typename Method>
auto call(const Method& method) {
  if constexpr (std::is_void_v<Result>) {
    unlocked(method);
  } else {
    Result result;
    unlocked([&] { result = method(); });
    if constexpr (std::is_same_v<Result, std::vector<Array>>) {
      return hand_over(std::move(result));
    } else {
      return result;
    }
  }
}

template <typename Result, typename... Arguments>
auto forward(Result (Peer::*method)(Arguments...)) {
  return [method](BoundPeer& self, Arguments... arguments) {
    return call<Result>([&] { return (*self.peer.*method)(arguments...); });
  };
}

template <typename Result, typename... Arguments>
auto forward(Result (Simulation::*method)(Arguments...)) {
  return [method](BoundSimulation& self, Arguments... arguments) {
    return call<Result>([&] {
      const std::scoped_lock lock(self.mutex);
      return (*self.simulation.*method)(arguments...);
    });
  };
}

void bind_errors(nb::module_& module) {
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<PeerFailure> failure(module, "PeerFailure", error);
  const nb::exception<Stopped> stopped(module, "Stopped", error);
  const nb::exception<InvalidArgument> invalid(module, "InvalidArgument",
                                               nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  error.attr("__doc__") = "The base of everything that Rumor raises.";
  failure.attr("__doc__") = "The run could not start, or has fewer than min_peers left.";
  stopped.attr("__doc__") = "The run was asked to stop, and this peer has reached the last round.";
  invalid.attr("__doc__") = "A mistake in an argument, an option or a file.";
}

// Python's integers have no limit, so one may be out of range before the engine can check it.
template <typename Integer>
void set_integer(const OptionInfo& option, Integer& field, nb::handle value) {
  if (nb::try_cast(value, field)) return;
  if (PyIndex_Check(value.ptr()) == 0) throw nb::type_error("an integer is needed");
  const bool has_range = option.most > 0;
  throw InvalidArgument(cat(
      option.name, " is ", nb::str(value).c_str(), ", but must be from ", option.least, " to ",
      has_range ? static_cast<Integer>(option.most) : std::numeric_limits<Integer>::max(), "."));
}

void bind_records(nb::module_& module) {
  nb::enum_<Role>(module, "Role", "What Rumor does with a tensor.")
      .value("WEIGHT", Role::kWeight)
      .value("FROZEN", Role::kFrozen)
      .value("BUFFER", Role::kBuffer);

  nb::class_<Options> options(module, "Options", "See rumor.Options.");
  for (const OptionInfo& option : option_table()) {
    const auto bind_interval = [&](Interval Options::* field) {
      options.def_prop_rw(
          option.name, [field](const Options& self) { return (self.*field).text(); },
          [field](Options& self, const std::string& text) { self.*field = text; });
    };
    const auto bind_plain = [&]<typename Value>(Value Options::* field) {
      if constexpr (std::is_integral_v<Value> && !std::is_same_v<Value, bool>) {
        options.def_prop_rw(
            option.name, [field](const Options& self) { return self.*field; },
            [field, &option](Options& self, nb::handle value) {
              set_integer(option, self.*field, value);
            });
      } else {
        options.def_rw(option.name, field);
      }
    };
    std::visit(Overloaded{bind_interval, bind_plain}, option.field);
  }
  options.def(nb::init())
      .def_rw("terms", &Options::terms)
      .def_rw("soft_terms", &Options::soft_terms)
      .def_rw("keep_defaults", &Options::keep_defaults)
      .def(
          "use_binding_state",
          [](Options& self, const SharedBindingState& state) { self.binding = state.it; },
          "state"_a, "Shares that state with the engine.")
      .def_prop_ro(
          "reduces_gradients",
          [](const Options& self) { return find_algorithm(self.algorithm).reduces_gradients; })
      .def(
          "add_codecs",
          [](Options& self, const Makers& makers) { self.extra_codecs = wrap_codecs(makers); },
          "makers"_a, "Lets the option `codec` name these too.")
      .def_prop_rw(
          "stream", [](const Options& self) { return std::bit_cast<std::uintptr_t>(self.stream); },
          [](Options& self, std::uintptr_t address) { self.stream = stream_at(address); });

  nb::class_<Stats>(module, "Stats", "See rumor.Stats.")
      .def(nb::init())
      .def_rw("kernel", &Stats::kernel)
      .def_rw("parameters", &Stats::parameters)
      .def_rw("steps", &Stats::steps)
      .def_rw("rounds", &Stats::rounds)
      .def_rw("rollbacks", &Stats::rollbacks)
      .def_rw("bytes_sent", &Stats::bytes_sent)
      .def_rw("bytes_received", &Stats::bytes_received)
      .def_rw("seconds_computing", &Stats::seconds_computing)
      .def_rw("seconds_waiting", &Stats::seconds_waiting)
      .def_rw("progress", &Stats::progress)
      .def_rw("interval", &Stats::interval)
      .def_rw("disagreement", &Stats::disagreement)
      .def_rw("alignments", &Stats::alignments)
      .def_rw("jumps", &Stats::jumps)
      .def_rw("adoptions", &Stats::adoptions);
}

void bind_sampler(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Sampler>(module, "Sampler", "rumor::Sampler.")
      .def("next", &Sampler::next, "count"_a, unlocked, "The indices of the next samples.")
      .def("epoch", &Sampler::epoch, unlocked, "The epoch of the next sample.")
      .def("share", &Sampler::share, unlocked, "How many samples of that epoch are this peer's.")
      .def("position", &Sampler::position, unlocked, "How many samples lie behind this peer.")
      .def("seek", &Sampler::seek, "position"_a, unlocked, "Goes to a position.");
}

void bind_peer(nb::module_& module) {
  const auto rebind = [](BoundPeer& self, const Entries& entries) {
    Borrowed tensors(entries);
    unlocked([&] { self.peer->rebind(tensors.views); });
    self.tensors = std::move(tensors);
  };
  const auto reopen = [](BoundPeer& self, const Entries& entries) {
    Borrowed tensors(entries);
    // Until the peer has reopened, it may use the memory of both lists.
    self.tensors.keep(tensors);
    unlocked([&] { self.peer->reopen(self.views(tensors)); });
    self.tensors = std::move(tensors);
  };
  const auto reduce = [](BoundPeer& self, const Entries& entries) {
    const Borrowed gradients(entries);
    return call<std::vector<bool>>([&] { return self.peer->reduce_gradients(gradients.views); });
  };
  const auto save = [](BoundPeer& self) {
    const auto state = call<std::vector<std::byte>>(
        [&] { return self.group ? self.group->save(*self.peer) : self.peer->state_dict(); });
    return nb::bytearray(state.data(), state.size());
  };
  using State = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  const auto load = [](BoundPeer& self, const State& state) {
    unlocked(
        [&] { self.peer->load_state_dict(std::as_bytes(std::span(state.data(), state.size()))); });
  };
  const auto leave_later = [](nb::pointer_and_handle<BoundPeer> self) {
    self.h.inc_ref();
    leave_at_exit(*self.p->peer);
  };
  nb::class_<BoundPeer>(module, "Peer", "rumor::Peer, on (name, array, role) entries.")
      .def(nb::init<const Entries&, const Options&>(), "entries"_a, "options"_a)
      .def_prop_ro("rank", [](BoundPeer& self) { return self.peer->rank(); })
      .def_prop_ro("size", [](BoundPeer& self) { return self.peer->size(); })
      .def_prop_ro("name", [](BoundPeer& self) { return self.peer->name(); })
      .def_prop_ro("neighbours", [](BoundPeer& self) { return self.peer->neighbours(); })
      .def_prop_ro("members", [](BoundPeer& self) { return self.peer->members(); })
      .def(
          "stats", [](BoundPeer& self) { return self.peer->stats(); }, "Totals so far.")
      .def("report_loss", forward(&Peer::report_loss), "loss"_a, "For status and metrics to show.")
      .def(
          "sampler",
          [](BoundPeer& self, std::size_t size, std::uint64_t seed) {
            return self.peer->sampler(size, seed);
          },
          "size"_a, "seed"_a, nb::keep_alive<0, 1>(), "This peer's share of a data set.")
      .def("step", forward(&Peer::step), "Runs one round.")
      .def("reduce_gradients", reduce, "entries"_a, "Makes gradients their mean over the peers.")
      .def("average", forward(&Peer::average), "Takes the mean of all peers.")
      .def("averaged", forward(&Peer::averaged), "Returns the mean of all peers.")
      .def("mean", forward(nb::overload_cast<std::vector<double>>(&Peer::mean)), "values"_a,
           "The mean of each value over the peers that call this.")
      .def("gather", forward(&Peer::gather), "values"_a, "The values of each peer that calls this.")
      .def("check", forward(&Peer::check),
           "Serves peers that join, and raises if this one has ended.")
      .def("state_dict", save, "The state, as bytes.")
      .def("load_state_dict", load, "state"_a, "Goes on from a state.")
      .def("stop", forward(&Peer::stop), "Asks the whole run to stop.")
      .def("resync", forward(&Peer::resync), "Has the next round publish the weights exactly.")
      .def("rebind", rebind, "entries"_a, "Follows the tensors to new memory.")
      .def("reopen", reopen, "entries"_a, "Goes on with another list of tensors.")
      .def(
          "use_stream",
          [](BoundPeer& self, std::uintptr_t address) {
            unlocked([&] { self.peer->use_stream(stream_at(address)); });
          },
          "address"_a, "Orders later work on this CUDA stream.")
      .def("replica", forward(&Peer::replica), "neighbour"_a, "A neighbour's published weights.")
      .def("close", forward(&Peer::close), "Leaves the run.")
      .def("abort", forward(&Peer::abort), "reason"_a, "Leaves at once, as failed.")
      .def("leave_at_exit", leave_later,
           "Leaves as the exit status says, and never frees the peer.");
}

void bind_simulation(nb::module_& module) {
  const auto stats = [](BoundSimulation& self, int rank) {
    const std::scoped_lock lock(self.mutex);
    return self.simulation->stats(rank);
  };
  const auto neighbours = [](BoundSimulation& self, int rank) {
    return self.simulation->neighbours(rank);
  };
  const auto reduce = [](BoundSimulation& self, const std::vector<Entries>& peers) {
    const std::vector<Borrowed> gradients(peers.begin(), peers.end());
    forward (&Simulation::reduce_gradients)(self, views_of(gradients));
  };
  nb::class_<BoundSimulation>(module, "Simulation", "rumor::Simulation, on entries for each peer.")
      .def(nb::init<const std::vector<Entries>&, const Options&>(), "peers"_a, "options"_a)
      .def_prop_ro("size", [](BoundSimulation& self) { return self.simulation->size(); })
      .def("neighbours", neighbours, "rank"_a, "The ranks of a peer's neighbours.")
      .def("stats", stats, "rank"_a, "A peer's totals so far.")
      .def("step", forward(&Simulation::step), "Runs one round on every peer.")
      .def(
          "use_stream",
          [](BoundSimulation& self, std::uintptr_t address) {
            forward (&Simulation::use_stream)(self, stream_at(address));
          },
          "address"_a, "Orders later work on this CUDA stream.")
      .def("reduce_gradients", reduce, "peers"_a, "Makes each peer's gradients the mean of all.")
      .def("average", forward(&Simulation::average), "Gives every peer the mean.")
      .def("resync", forward(nb::overload_cast<>(&Simulation::resync)),
           "Has the next round publish exactly.")
      .def("resync", forward(nb::overload_cast<int>(&Simulation::resync)), "rank"_a,
           "The same for one peer.")
      .def("replica", forward(&Simulation::replica), "rank"_a, "neighbour"_a,
           "A peer's replica of a neighbour.");
}

}  // namespace
}  // namespace rumor::python

NB_MODULE(_core, module) {
  // A daemon thread may still hold a peer when Python exits.
  nanobind::set_leak_warnings(false);
  module.attr("VERSION") = RUMOR_VERSION;
  rumor::python::bind_errors(module);
  rumor::python::bind_records(module);
  rumor::python::bind_gossip_support(module);
  rumor::python::bind_group(module);
  rumor::python::bind_sampler(module);
  rumor::python::bind_peer(module);
  rumor::python::bind_simulation(module);
  rumor::python::bind_codec(module);
}
