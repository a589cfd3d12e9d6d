#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

namespace rumor {

struct BindingState;
struct ExtraCodecs;

/// A number of rounds, or `"auto"`.
class Interval {
 public:
  Interval(int rounds) : text_(std::to_string(rounds)) {}
  Interval(const char* text) : text_(text) {}
  Interval(std::string text) : text_(std::move(text)) {}

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

/// How a peer gossips. Name the fields that you set: `{.codec = "minmax4", .interval = 6}`.
/// New fields are only ever added at the end.
struct Options {
  // All peers of a run must agree on these.

  /// `low_precision`, `pairwise`, `choco` or `allreduce`.
  std::string algorithm = "low_precision";
  /// A codec that `rumor codecs` lists, with its options, and then any exceptions by tensor:
  /// `topk:ratio=0.01; fp32 for size<4096`.
  std::string codec = "minmax8";
  /// Each round sends 1/interval of the weights. `"auto"` finds the least interval at which no step
  /// waits for a link. Results then depend on timing.
  Interval interval = 1;
  /// Whether a diff travels during the next training step. If not, `step()` waits for it.
  bool overlap = true;
  /// `broadcast` starts all peers from the first one's tensors; with `keep`, each keeps its own.
  std::string init = "broadcast";
  /// The run goes on without a neighbour that falls silent, within this many seconds.
  double failure_timeout = 10;

  /// The graph, written as in a topology file but with ranks for names. Empty means the topology
  /// file's, or else a ring.
  std::string graph{};

  // Each peer may set these as it likes, unless a comment says otherwise.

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
  /// A waiting call polls this every 50 ms, on the caller's thread. If it returns true, the call
  /// throws `Interrupted` and the peer leaves the run.
  std::function<bool()> interrupted{};

  /// How many rounds a peer may run ahead of a neighbour. All peers must agree on it. Above 0,
  /// results depend on timing.
  int staleness = 0;
  /// With fewer peers left than this, calls throw PeerFailure. Peers that have finished count.
  int min_peers = 1;
  /// Joins the run of the peer at this address, with no topology file. Empty means `RUMOR_JOIN`.
  std::string join{};
  /// With `join`: where the others reach this peer. If it is empty, this peer only dials.
  std::string address{};
  /// Where to listen, if that is not this peer's address.
  std::string listen{};
  /// The folder that `rumor certs` made, for mutual TLS. Empty means `RUMOR_TLS`, or else the
  /// topology file's.
  std::string tls{};
  /// Values of your own that all peers must share, such as a checksum of the data. A peer that
  /// differs in one is refused.
  std::map<std::string, std::string> terms{};

  /// How hard the neighbours pull under `choco`, up to 1. 0 means each codec's default. All peers
  /// must agree on it.
  double gamma = 0;
  /// This many first rounds are sent in float32. All peers must agree on it.
  int float_steps = 0;
  /// The seed for codecs that draw random numbers. Under `allreduce`, all peers must agree on it.
  std::uint64_t seed = 0;
  /// Set by the Python package, for the codecs that are registered there.
  std::shared_ptr<const ExtraCodecs> extra_codecs{};

  /// Helps when peers' data differ. Each peer learns the steady pull of its neighbours, and adds it
  /// before it sends. This turns `overlap` off. All peers must agree on it.
  bool skew_correction = false;
  /// Serves Prometheus metrics at this port of loopback, or at `HOST:PORT`. Further peers on the
  /// same host take the following ports. Empty means `RUMOR_METRICS`, and without that, no metrics
  /// are served.
  std::string metrics{};

  /// Once this peer has waited this many seconds, the run goes on without each neighbour that has
  /// made no call for as long. That neighbour rejoins at its next call. 0 means no limit.
  double step_timeout = 0;
  /// Whether a peer is rolled back when its weights jump by orders of magnitude, and the other
  /// peers' weights do not. All peers must agree on it.
  bool check_jumps = true;
  /// Like `terms`, but neighbours that differ in one only warn.
  std::map<std::string, std::string> soft_terms{};

  /// The outer step of `pairwise`, as in DiLoCo. With neither set, the momentum rises from 0 to 0.9
  /// as the run goes on. The default rate is 1 / (1 + momentum), or less for a few peers.
  /// All peers must agree on both.
  std::optional<double> outer_lr{};
  std::optional<double> outer_momentum{};

  /// `"wan"` suits unequal machines on slow links. It sets `algorithm`, `codec`, `interval`, `pace`
  /// and `failure_timeout` where they are at their defaults, and chooses a graph if none is given.
  std::string preset{};
  /// The options that the preset must leave alone, although they are at their defaults.
  std::set<std::string> keep_defaults{};
  /// Under `lockstep`, a step waits for the neighbours. Under `own`, which needs `pairwise`, no
  /// step waits, and results depend on timing. All peers must agree on it.
  std::string pace = "lockstep";
  /// The run starts once this many peers of the topology are connected. 0 means all of them.
  int start_peers = 0;
  /// How the weights travel in `average()`: `fp32`, `bf16` or `minmax8`. All peers must agree on
  /// it.
  std::string average_codec = "fp32";

  /// With `keep`, what the codec loses is sent in a later round. With `drop` it is lost, as in
  /// Bagua. It is for `low_precision` and `allreduce`. All peers must agree on it.
  std::string remainder = "keep";
  /// Exceptions to the rules by which `average()` takes a float buffer's mean, or else the first
  /// peer's values: `first for *.queue; mean for *.count`. All peers must agree on it.
  std::string buffers{};
  /// Writes the run log that `rumor report` reads into this folder. Empty means `RUMOR_LOG_DIR`,
  /// and without that, no log is written.
  std::string log_dir{};
  /// Set by `Gossip`, for what it knows of the model and the loop beyond the tensors.
  std::shared_ptr<BindingState> binding{};

  /// For CUDA tensors: where Rumor's copies of the weights are, `device` or `host`. In host memory
  /// they take none of the GPU's, but each round's slice crosses the bus. `auto` chooses the host
  /// if a round covers at most an eighth of the weights.
  std::string state_memory = "auto";
};

}  // namespace rumor
