#include "bindings/python/process_exit.h"

#include <chrono>
#include <cstdlib>
#include <future>
#include <memory>
#include <thread>

#include "core/util/text.h"

namespace rumor::python {
namespace {

// Python's shutdown may itself wait for the other peers, so the peer closes after this long anyway.
constexpr std::chrono::seconds kLongestShutdown(10);

struct PendingLeave {
  std::promise<int> status;
  std::jthread thread;
};

void on_process_exit(int status, void* argument) {
  const std::unique_ptr<PendingLeave> pending(static_cast<PendingLeave*>(argument));
  pending->status.set_value(status);
}

}  // namespace

// The peer leaves on a thread of its own. On the main thread, its waits would call into Python.
void leave_at_exit(Peer& peer) {
  auto pending = std::make_unique<PendingLeave>();
  pending->thread = std::jthread([&peer, future = pending->status.get_future()]() mutable {
    const int status =
        future.wait_for(kLongestShutdown) == std::future_status::ready ? future.get() : 0;
    if (status == 0) return peer.close();
    peer.abort(cat("its process exited with status ", status, "."));
  });
  on_exit(on_process_exit, pending.release());
}

}  // namespace rumor::python
