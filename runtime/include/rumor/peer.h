#pragma once

#include <rumor/error.h>
#include <rumor/options.h>
#include <rumor/stats.h>
#include <rumor/tensor.h>

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace rumor {

/// One member of a run. It keeps tensors that you own close to those of its neighbours.
///
/// The tensors are read and written only inside its calls, on the caller's thread. Make one call at
/// a time; the const ones, `stop()`, `close()` and `abort()` may come from any thread.
///
/// The loss of other peers is no error: the graph heals and calls go on. A call that throws
/// PeerFailure, Stopped or Interrupted has ended this peer; `state_dict()` still works.
class Peer {
 public:
  /// Connects to the neighbours and agrees on the starting weights. Peers may start in any order.
  /// If the run is under way, this peer takes a neighbour's tensors.
  explicit Peer(const std::vector<TensorView>& tensors, const Options& options = {});
  /// Closes; or aborts, if an exception is on its way.
  ~Peer();
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  int rank() const;
  int size() const;
  const std::string& name() const;
  /// The names of the topology's peers, by rank. Neither this, `rank()` nor `size()` ever changes.
  /// A newcomer's list goes on with the newcomers before it, and ends with itself.
  const std::vector<std::string>& names() const;
  /// Those that this peer gossips with now. On a ring: left, then right.
  std::vector<std::string> neighbours() const;
  /// Those that are in the run now, this one too.
  std::vector<std::string> members() const;
  Stats stats() const;
  /// For `rumor status` and the metrics to show. It is not sent anywhere else.
  void report_loss(double loss);

  /// Runs one round. Call it after each optimizer step.
  void step();

  /// Under `allreduce`, replaces each gradient by its mean over the peers; else does nothing. Call
  /// it before the optimizer step. A step without it averages how the weights have changed instead.
  ///
  /// Takes a view a weight, in their order and with their shapes and types. Role::kFrozen marks one
  /// that this peer has no gradient for, which counts as zero. Returns which now hold a gradient.
  std::vector<bool> reduce_gradients(const std::vector<TensorView>& gradients);

  /// For long work between two steps: serves peers that join, and throws if this peer has ended.
  void check();

  // Collectives. Every member must call one, but each may take any number of steps before. A
  // waiting peer keeps gossiping, so its weights may move: do not call one between forward and
  // backward.

  /// Gives all peers the same mean of the weights and buffers.
  void average();
  /// Returns that mean, and leaves this peer's tensors its own.
  std::vector<Array> averaged();
  /// The mean over the peers that call this, of a number or of up to 65,536 numbers each.
  double mean(double value);
  std::vector<double> mean(std::vector<double> values);
  /// Up to 14 numbers from each peer that calls this, by its name.
  std::map<std::string, std::vector<double>> gather(std::vector<double> values);

  /// The weights, the buffers, the codec's state and the round, as versioned and checksummed bytes.
  std::vector<std::byte> state_dict();
  /// Goes on from there, bit for bit if all peers do. A peer that has just joined a run that is
  /// under way keeps the run's tensors. Throws InvalidArgument, and changes nothing, if the state
  /// is damaged or of another model.
  void load_state_dict(std::span<const std::byte> state);

  /// Call after loading new weights. The next round publishes them exactly.
  void resync();
  /// Follows the same tensors to new memory. Throws InvalidArgument if one has changed otherwise.
  void rebind(const std::vector<TensorView>& tensors);
  /// Replaces `Options::stream`.
  void use_stream(void* stream);
  /// The weights that a neighbour published in our last round, as float32. Waits for them.
  std::vector<Array> replica(const std::string& neighbour);

  /// Asks the whole run to stop. A few rounds later, every peer's call throws Stopped after one and
  /// the same round.
  void stop();
  /// Delivers what is still to be sent, and leaves. The others may go on.
  void close();
  /// Leaves at once, as failed. The others log the reason and go on.
  void abort(const std::string& reason);

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace rumor
