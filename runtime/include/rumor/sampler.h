#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace rumor {

class Samplers;
struct DataSet;

/// This peer's share of a data set, in a new order in each epoch. `Peer::sampler` makes one, and
/// the peer must outlive it.
///
/// The members' shares are disjoint, and together cover each epoch. They follow the members: the
/// others take over from a lost peer, and make room for a newcomer. With `pace: own`, a faster peer
/// gets a larger share. The peer's checkpoint holds the sampler's position.
class Sampler {
 public:
  /// Returns the indices of the next samples. A batch may span the end of an epoch.
  std::vector<std::size_t> next(std::size_t count);
  /// The epoch of the next sample, from 0. A peer that joins a run begins in the run's epoch.
  std::uint64_t epoch() const;
  /// How many samples of that epoch are this peer's, as the shares stand now.
  std::uint64_t share() const;

  /// How many samples of all peers and epochs lie behind this peer.
  std::uint64_t position() const;
  /// Goes to such a position. A peer that has just joined a run goes by the run's instead.
  void seek(std::uint64_t position);

 private:
  friend class Peer;
  using Use = std::function<void(Samplers&, const DataSet&)>;

  explicit Sampler(std::function<void(const Use&)> with_engine)
      : with_engine_(std::move(with_engine)) {}

  std::function<void(const Use&)> with_engine_;
};

}  // namespace rumor
