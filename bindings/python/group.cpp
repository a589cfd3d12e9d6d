#include "bindings/python/group.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <bit>

#include "bindings/python/arrays.h"
#include "bindings/python/gil.h"
#include "bindings/python/gossip_support.h"
#include "runtime/group/group.h"
#include "runtime/group/share_server.h"

namespace rumor::python {
namespace {

using namespace nb::literals;

struct BoundShare {
  BoundShare(int socket, const Entries& entries, const Options& options)
      : tensors(entries),
        server(std::make_unique<ShareServer>(Descriptor(socket), tensors.views, options)) {}

  // The server's thread may need the GIL before it can end. A forked process has no such thread.
  ~BoundShare() {
    if (getpid() != process) std::ignore = server.release();
    const nb::gil_scoped_release release;
    server.reset();
  }

  const pid_t process = getpid();
  Borrowed tensors;
  std::unique_ptr<ShareServer> server;
};

}  // namespace

void bind_group(nb::module_& module) {
  const auto rebind = [](BoundShare& self, const Entries& entries) {
    Borrowed tensors(entries);
    unlocked([&] { self.server->rebind(tensors.views); });
    self.tensors = std::move(tensors);
  };
  const auto prepare_reopen = [](BoundShare& self, const Entries& entries) {
    const Borrowed tensors(entries);
    self.tensors.keep(tensors);
    unlocked([&] { self.server->prepare_reopen(tensors.views); });
  };
  const auto use_stream = [](BoundShare& self, std::uintptr_t address) {
    unlocked([&] { self.server->use_stream(std::bit_cast<void*>(address)); });
  };
  nb::class_<BoundShare>(module, "ShareServer", "rumor::ShareServer. It owns the socket.")
      .def(nb::init<int, const Entries&, const Options&>(), "socket"_a, "entries"_a, "options"_a)
      .def("rebind", rebind, "entries"_a, "Follows the tensors to new memory.")
      .def("prepare_reopen", prepare_reopen, "entries"_a, "Sets the tensors for the next reopen.")
      .def("use_stream", use_stream, "address"_a, "Orders later work on this CUDA stream.");

  const auto lead = [](SharedBindingState& state, const std::vector<int>& sockets) {
    state.it->group =
        std::make_shared<Group>(std::vector<Descriptor>(sockets.begin(), sockets.end()));
  };
  module.def("lead_group", lead, "state"_a, "sockets"_a,
             "Makes a peer with that state use the ShareServers at these sockets, which it owns.");
}

}  // namespace rumor::python
