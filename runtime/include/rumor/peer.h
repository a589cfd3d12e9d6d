#pragma once

#include <rumor/error.h>
#include <rumor/options.h>
#include <rumor/sampler.h>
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
/// It reads and writes the tensors only inside its calls. On a GPU, `step()` only queues that work
/// on the stream. Make one call at a time. The const methods, `stop()`, `close()` and `abort()` may
/// be called from any thread.
///
/// The loss of other peers is not an error: the graph is repaired, and calls go on. A call that
/// throws PeerFailure, Stopped or Interrupted has ended this peer, but `state_dict()` still works.
class Peer {
 public:
  /// Connects to the neighbours and agrees on the starting weights. Peers may start in any order.
  /// If the run is under way, this peer takes a neighbour's tensors.
  explicit Peer(const std::vector<TensorView>& tensors, const Options& options = {});
  /// Calls `close()`, or `abort()` if an exception is unwinding the stack.
  ~Peer();
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  int rank() const;
  int size() const;
  const std::string& name() const;
  /// The names of the topology's peers, by rank. This list, `rank()` and `size()` never change. On
  /// a newcomer, the list continues with the earlier newcomers, and ends with its own name.
  const std::vector<std::string>& names() const;
  /// The peers that this one gossips with now. On a ring, the left one comes first.
  std::vector<std::string> neighbours() const;
  /// The peers that are in the run now, including this one.
  std::vector<std::string> members() const;
  Stats stats() const;
  /// Sets the loss that `rumor status` and the metrics show. It is not used for anything else.
  void report_loss(double loss);

  /// Returns this peer's share of a data set of `size` samples. Every peer must give the same size
  /// and seed. A second call with them gives the same sampler, at the same position. Throws
  /// InvalidArgument if there are fewer samples than peers, or more than 16 data sets.
  Sampler sampler(std::size_t size, std::uint64_t seed = 0);

  /// Runs one round. Call it after each optimizer step.
  void step();

  /// Under `allreduce`, replaces each gradient by its mean over the peers. Under other algorithms
  /// it does nothing. Call it before the optimizer step. A step without it averages how the weights
  /// have changed instead.
  ///
  /// Pass one view per weight, in the same order and with the same shape and type. Role::kFrozen
  /// marks a weight for which this peer has no gradient, which counts as zero. Returns which views
  /// now hold a gradient.
  std::vector<bool> reduce_gradients(const std::vector<TensorView>& gradients);

  /// Call this during long work between two steps. It serves peers that join, and throws if this
  /// peer has ended.
  void check();

  // These are collectives. Every member must call one, but each may take any number of steps
  // before. A waiting peer's weights may move, so do not call one between the forward and the
  // backward pass. `mean` and `gather` publish no weights.

  /// Gives all members the same mean of the weights and buffers. Returns the names of the peers
  /// that it leaves out, because they have left or are cut off. Those end with another model.
  std::vector<std::string> average();
  /// Returns that mean, and does not write it to this peer's tensors. The frozen tensors that
  /// `average` would replace come last.
  std::vector<Array> averaged();
  /// Returns the mean over the peers that call this. Each may give one number, or up to 65,536.
  /// The mean leaves out NaN and Inf, with a warning on the peer that gave them.
  double mean(double value);
  std::vector<double> mean(std::vector<double> values);
  /// Returns up to 14 numbers from each peer that calls this, by its name.
  std::map<std::string, std::vector<double>> gather(std::vector<double> values);

  /// Returns a checkpoint of the weights, the buffers, the algorithm's state, the round and the
  /// samplers' positions. The bytes are versioned and checksummed.
  std::vector<std::byte> state_dict();
  /// Restores a checkpoint. If all peers do so at the start, the run continues bit for bit. If all
  /// do so in mid-run, the run goes back to that step. A peer that does so alone ends up with the
  /// run's tensors, and warns. Throws InvalidArgument, and changes nothing, if the checkpoint is
  /// damaged or belongs to another model.
  void load_state_dict(std::span<const std::byte> state);

  /// Call after loading new weights. The next round publishes them exactly.
  void resync();
  /// Call this when the tensors have moved to new memory. Throws InvalidArgument if one has changed
  /// in any other way.
  void rebind(const std::vector<TensorView>& tensors);
  /// Goes on with another list of tensors, as after a layer was unfrozen. Every member must call
  /// it, with the same list. It averages the present tensors, whose memory must still be there, and
  /// then starts as the constructor does. The step, the totals and the samplers go on.
  void reopen(const std::vector<TensorView>& tensors);
  /// Replaces `Options::stream`.
  void use_stream(void* stream);
  /// Returns the weights that a neighbour published in this peer's last round, as float32. It waits
  /// until they have arrived. With `staleness`, they may be those of an earlier or a later round.
  std::vector<Array> replica(const std::string& neighbour);

  /// Asks the whole run to stop. A few rounds later, every peer's call throws Stopped after the
  /// same round.
  void stop();
  /// Delivers what is still to be sent, and leaves. The others may go on.
  void close();
  /// Leaves at once, as failed. The others log the reason and go on.
  void abort(const std::string& reason);

 private:
  class Session;
  class Sessions;

  std::shared_ptr<Session> session() const;

  std::unique_ptr<Sessions> sessions_;
};

}  // namespace rumor
