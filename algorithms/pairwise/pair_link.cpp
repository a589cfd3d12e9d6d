#include "algorithms/pairwise/pair_link.h"

#include <algorithm>

namespace rumor {

// A codec of b bits leaves about 2^(1 - b) of the distance in each turn. The first pull may come
// when its own error is below 1/256 of the weights.
double turns_to_warm_up(const Compression& compression) {
  std::size_t turns = 0;
  for (const Codec& codec : compression.codecs()) {
    const std::size_t bits = 8 * codec.blocks().max_bytes(kDefaultBlock) / kDefaultBlock;
    turns = std::max(turns, 8 / (std::max<std::size_t>(bits, 2) - 1));
  }
  return static_cast<double>(turns);
}

std::optional<Publication> PairLink::take_offer(std::uint64_t round) {
  std::optional<Publication> found;
  for (; !offers.empty() && offers.front().round <= round; offers.pop_front()) {
    if (offers.front().round == round) found = std::move(offers.front());
  }
  return found;
}

void PairLink::on_exchange(const Publication& ours, std::size_t interval) {
  id = absorb_key(absorb_key(absorb_key(id, ours.round), interval), ours.checksum);
  cold_turns = std::max(0.0, cold_turns - 1 / static_cast<double>(interval));
}

void PairLink::withdraw_offers() {
  for (Publication& offer : offers) offer.degree = 0;
}

}  // namespace rumor
