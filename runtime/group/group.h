#pragma once

#include <rumor/peer.h>

#include <functional>
#include <mutex>
#include <vector>

#include "core/tensor/layout.h"
#include "runtime/group/share_messages.h"

namespace rumor {

/// The ranks of one machine that train as one peer, as their first rank sees them.
///
/// Each rank has a share of the model, and a ShareServer that keeps the state for that share and
/// does its arithmetic. Only the first rank runs the protocol, so the ranks cannot disagree on a
/// step, a rollback, an adoption or a stop. Any thread may call this.
class Group {
 public:
  /// Takes a socket to the ShareServer of each rank, the first one's included.
  explicit Group(std::vector<Descriptor> sockets) : sockets_(std::move(sockets)) {}

  /// Asks the ranks for their tensors, and returns all of them in a row, as views without memory.
  /// The names from any rank but the first end in that rank's number, as in "fc.bias (rank 2)".
  std::vector<TensorView> read_tensors();
  /// The ranks' tensors as `read_tensors` last found them.
  const std::vector<Layout>& shares() const { return shares_; }

  /// Returns the peer's checkpoint. The other ranks need not be in a call.
  std::vector<std::byte> save(Peer& peer);

  /// It adds a rank's arguments to a request, or returns false to leave that rank out.
  using Write = std::function<bool(std::size_t rank, ShareMessage& request)>;
  using Read = std::function<void(std::size_t rank, ShareMessage& reply)>;
  /// Sends a request to the ranks, which work on it at the same time, and reads their replies in
  /// order. Throws Error, naming the rank, if one has failed or is gone.
  void ask(ShareRequest kind, const Write& write = {}, const Read& read = {});

 private:
  std::mutex mutex_;
  std::vector<Descriptor> sockets_;
  std::vector<Layout> shares_;
};

}  // namespace rumor
