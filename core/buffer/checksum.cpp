#include "core/buffer/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace rumor {

std::uint64_t checksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

struct RunningChecksum::State {
  XXH3_state_t hash;
};

RunningChecksum::RunningChecksum() : state_(std::make_unique<State>()) {
  XXH3_64bits_reset(&state_->hash);
}

RunningChecksum::~RunningChecksum() = default;

void RunningChecksum::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(&state_->hash, bytes.data(), bytes.size());
}

std::uint64_t RunningChecksum::finish() {
  const std::uint64_t sum = XXH3_64bits_digest(&state_->hash);
  XXH3_64bits_reset(&state_->hash);
  return sum;
}

}  // namespace rumor
