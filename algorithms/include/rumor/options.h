#pragma once

#include <functional>
#include <string>

namespace rumor {

/// How a peer gossips. Name the fields that you set: `{.codec = "minmax4", .interval = 6}`.
/// New fields are only ever added at the end.
struct Options {
  // All peers of a run must agree on these.

  std::string algorithm = "low_precision";
  /// `minmax8`, `minmax4` or `fp32`, with options as in `minmax8:block=0`.
  std::string codec = "minmax8";
  /// Each round moves 1/interval of the weights.
  int interval = 1;
  /// Whether a diff travels during the next training step. If not, `step()` waits for it.
  bool overlap = true;
  /// `broadcast` starts all peers from the first one's tensors; with `keep`, each keeps its own.
  std::string init = "broadcast";
  /// A neighbour that falls silent is reported within this many seconds.
  double failure_timeout = 10;

  /// The graph, written as in a topology file but with ranks for names. Empty means the topology
  /// file's, or else a ring.
  std::string graph{};

  // These are each peer's own.

  /// Seconds to wait for the neighbours to start.
  double start_timeout = 300;
  /// Threads for the CPU kernels. 0 means `OMP_NUM_THREADS`, or else all cores.
  int threads = 0;
  /// The topology file. Empty means `RUMOR_TOPOLOGY`, or else the variables of torchrun, srun or
  /// mpirun. With none of them, the peer runs alone.
  std::string topology{};
  /// This peer's name in that file. Empty means `RUMOR_PEER`.
  std::string name{};
  /// The secret that all peers share. Empty means `RUMOR_TOKEN`.
  std::string token{};
  /// For CUDA tensors: the `cudaStream_t` that orders Rumor's work with yours. Null is the default
  /// stream. `Gossip` follows PyTorch's current stream instead.
  void* stream = nullptr;
  /// Asked every 50 ms while a call waits, on the caller's thread. If it returns true, the call
  /// throws `Interrupted` and the peer leaves the run.
  std::function<bool()> interrupted{};
};

}  // namespace rumor
