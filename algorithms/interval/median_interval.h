#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "algorithms/interval/intervals.h"

namespace rumor {

/// `interval: auto` for peers at their own pace. Nobody waits for a slow link there, so the
/// interval follows the typical peer, and not the slowest.
///
/// Each peer proposes an interval that suits its best link. The proposals are counted on the way up
/// the spanning tree, and the root sends their median down. Until that arrives, a peer uses its
/// own.
class MedianInterval {
 public:
  /// `context` must outlive this.
  explicit MedianInterval(const EngineContext& context) : context_(context) { propose(); }

  std::size_t interval(const TreeNode& tree) const;
  /// What this peer tells its parent: how many peers of the subtree propose each of `kIntervals`.
  std::vector<std::size_t> proposals(const TreeNode& tree) const;

  /// A step took that many seconds, and the run's clock moved by `rounds`.
  void on_step(double seconds, std::uint64_t rounds);
  /// Whether it is time to probe a link again. The first probes compete with each other and with
  /// the starting weights, and a small slice is no measure.
  bool wants_probe() const;
  void on_probe(Rank from, const Probe& probe) {
    on_transfer(from, seconds_for_model(context_, probe));
  }
  void on_offer(Rank from, const Publication& offer);
  void on_round_trip(Rank neighbour, double seconds) { links_[neighbour].round_trip = seconds; }
  void on_progress(Rank from, const Progress& news);
  void on_close(Rank neighbour) { links_.erase(neighbour); }

 private:
  struct Measured {
    std::deque<double> transfers{};  // How long all blocks would take, by the last few samples.
    double round_trip = 0;
    std::size_t interval = 0;
    std::vector<std::size_t> proposals{};
  };

  void on_transfer(Rank from, double seconds);
  void propose();

  const EngineContext& context_;
  std::map<Rank, Measured> links_;
  std::uint64_t steps_ = 0;
  double seconds_ = 0;  // This and the next are sums in which older steps count less.
  double rounds_ = 0;
  std::size_t proposal_ = 0;
};

}  // namespace rumor
