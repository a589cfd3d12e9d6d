#pragma once

#include <rumor/error.h>
#include <rumor/options.h>
#include <rumor/stats.h>
#include <rumor/tensor.h>

#include <memory>
#include <string>
#include <vector>

namespace rumor {

/// One member of a run. It keeps tensors that you own close to those of its neighbours.
///
/// The tensors are read and written only inside its calls, on the caller's thread. Make one call at
/// a time; `stats()`, `close()` and `abort()` may come from any thread. A call that throws
/// PeerFailure or Interrupted has ended this peer, and the reason has gone to its neighbours.
class Peer {
 public:
  /// Connects to the neighbours and agrees on the starting weights. Peers may start in any order.
  explicit Peer(const std::vector<TensorView>& tensors, const Options& options = {});
  /// Closes; or aborts, if an exception is on its way.
  ~Peer();
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  int rank() const;
  int size() const;
  const std::string& name() const;
  /// The names of all peers, by rank.
  const std::vector<std::string>& names() const;
  /// On a ring: left, then right.
  std::vector<std::string> neighbours() const;
  Stats stats() const;

  /// Runs one round. Call it after each optimizer step.
  void step();

  /// Throws now what the next call would, if the run has failed. For long work between two steps.
  void check();

  // Collectives. Every peer must call one, but each may take any number of steps before. A waiting
  // peer keeps gossiping, so its weights may move: do not call one between forward and backward.

  /// Gives all peers the same mean of the weights and buffers.
  void average();
  /// Returns that mean, and leaves this peer's tensors its own.
  std::vector<Array> averaged();
  /// The mean over the peers that call this, of a number or of up to 65,536 numbers each.
  double mean(double value);
  std::vector<double> mean(std::vector<double> values);

  /// Call after loading new weights. The next round publishes them exactly.
  void resync();
  /// Follows the same tensors to new memory. Throws InvalidArgument if one has changed otherwise.
  void rebind(const std::vector<TensorView>& tensors);
  /// Replaces `Options::stream`.
  void use_stream(void* stream);
  /// The weights that a neighbour published in our last round, as float32. Waits for them.
  std::vector<Array> replica(const std::string& neighbour);

  /// Delivers what is still to be sent, and leaves. The others may go on stepping.
  void close();
  /// Ends the run: the other peers' calls throw PeerFailure with this reason.
  void abort(const std::string& reason);

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace rumor
