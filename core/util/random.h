#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace rumor {

/// SplitMix64 (Steele, Lea and Flood, 2014). Peers must draw the same graph and data split from a
/// seed, and the standard distributions differ between libraries.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}
  /// One of many independent sequences from one seed.
  Random(std::uint64_t seed, std::uint64_t stream) : state_(Random(seed).next() ^ stream) {
    state_ = next();
  }

  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  /// A generator with this value as its seed continues the sequence from here.
  std::uint64_t state() const { return state_; }

  std::size_t below(std::size_t bound) { return next() % bound; }

  /// Returns a number in (0, 1).
  double uniform() { return (static_cast<double>(next() >> 12) + 0.5) * 0x1p-52; }

  template <typename T>
  void shuffle(std::vector<T>& items) {
    for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  std::uint64_t state_;
};

}  // namespace rumor
