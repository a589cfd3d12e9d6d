#include "daemon/data/split.h"

#include <rumor/error.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>

#include "core/util/text.h"

namespace rumor::daemon {
namespace {

double draw_normal(Random& random) {
  const double radius = std::sqrt(-2 * std::log(random.uniform()));
  return radius * std::cos(2 * std::numbers::pi * random.uniform());
}

// The logarithm of a Gamma(shape) draw, by Marsaglia and Tsang (2000). The draw itself underflows
// for small shapes.
double draw_log_gamma(double shape, Random& random) {
  if (shape < 1) {
    const double boosted = draw_log_gamma(shape + 1, random);
    return boosted + std::log(random.uniform()) / shape;
  }
  const double d = shape - 1.0 / 3;
  for (;;) {
    const double x = draw_normal(random);
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && std::log(random.uniform()) < x * x / 2 + d - d * v + d * std::log(v)) {
      return std::log(d * v);
    }
  }
}

// Returns shares that are proportional to a Dirichlet draw.
std::vector<double> draw_shares(std::size_t peers, double concentration, Random& random) {
  std::vector<double> shares(peers);
  for (double& share : shares) share = draw_log_gamma(concentration, random);
  const double largest = std::ranges::max(shares);
  for (double& share : shares) share = std::exp(share - largest);
  return shares;
}

void deal(const Shard& samples, std::vector<double> shares, std::vector<Shard>& shards) {
  std::partial_sum(shares.begin(), shares.end(), shares.begin());
  auto from = samples.begin();
  for (std::size_t peer = 0; peer < shards.size(); ++peer) {
    const double end = shares[peer] / shares.back() * static_cast<double>(samples.size());
    const auto to = samples.begin() + std::llround(end);
    shards[peer].insert(shards[peer].end(), from, to);
    from = to;
  }
}

}  // namespace

std::vector<Shard> split_samples(std::span<const std::int64_t> labels, std::size_t peers,
                                 std::optional<double> dirichlet, std::uint64_t seed) {
  if (labels.size() < peers) {
    throw InvalidArgument(cat("the data has ", labels.size(), " training samples for ", peers,
                              " peers. Each peer needs at least one."));
  }
  Random random(seed);
  Shard all(labels.size());
  std::iota(all.begin(), all.end(), 0);
  random.shuffle(all);

  std::vector<Shard> shards(peers);
  if (dirichlet) {
    std::map<std::int64_t, Shard> classes;
    for (const std::size_t sample : all) classes[labels[sample]].push_back(sample);
    for (const auto& [label, samples] : classes) {
      deal(samples, draw_shares(peers, *dirichlet, random), shards);
    }
  } else {
    deal(all, std::vector<double>(peers, 1), shards);
  }
  for (Shard& shard : shards) {
    if (!shard.empty()) continue;
    Shard& largest = *std::ranges::max_element(shards, {}, &Shard::size);
    shard.push_back(largest.back());
    largest.pop_back();
  }
  return shards;
}

std::vector<std::size_t> BatchSampler::next(std::size_t count) {
  std::vector<std::size_t> batch(count);
  for (std::size_t& sample : batch) {
    if (next_ == shard_.size()) {
      random_.shuffle(shard_);
      next_ = 0;
    }
    sample = shard_[next_++];
  }
  return batch;
}

std::vector<std::uint64_t> BatchSampler::position() const {
  std::vector<std::uint64_t> words(2 + shard_.size());
  words[0] = random_.state();
  words[1] = next_;
  std::ranges::copy(shard_, words.begin() + 2);
  return words;
}

bool BatchSampler::seek(std::span<const std::uint64_t> position) {
  if (position.size() != 2 + shard_.size() || position[1] > shard_.size()) return false;
  const auto sorted = [](Shard samples) {
    std::ranges::sort(samples);
    return samples;
  };
  Shard order(position.begin() + 2, position.end());
  if (sorted(order) != sorted(shard_)) return false;
  random_ = Random(position[0]);
  next_ = position[1];
  shard_ = std::move(order);
  return true;
}

}  // namespace rumor::daemon
