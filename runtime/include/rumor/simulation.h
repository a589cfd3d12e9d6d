#pragma once

#include <rumor/error.h>
#include <rumor/options.h>
#include <rumor/stats.h>
#include <rumor/tensor.h>

#include <memory>
#include <string>
#include <vector>

namespace rumor {

class MemoryNetwork;

/// All peers of a run in one thread, on a network in memory. It runs the same protocol and kernels
/// as Peer, and gives the same bits. Each method does what Peer's does, on every peer or on the one
/// with `rank`.
class Simulation {
 public:
  /// Takes each peer's tensors. `graph` is written as in a topology file, with ranks for names:
  /// "ring", "{kind: random, degree: 3}" or "{edges: [[0, 1], [1, 2]]}". Empty means
  /// `options.graph`, or else a ring, or a hypercube under a preset.
  explicit Simulation(const std::vector<std::vector<TensorView>>& peers,
                      const std::string& graph = "", const Options& options = {});
  ~Simulation();
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;

  int size() const;
  std::vector<int> neighbours(int rank) const;
  /// The byte counts cover only payloads.
  Stats stats(int rank) const;

  void step();
  /// As `Peer::use_stream`, for every peer.
  void use_stream(void* stream);
  /// Takes each peer's gradients.
  void reduce_gradients(const std::vector<std::vector<TensorView>>& gradients);
  void average();
  void resync();
  void resync(int rank);
  std::vector<Array> replica(int rank, int neighbour);

 private:
  std::unique_ptr<MemoryNetwork> network_;
};

}  // namespace rumor
