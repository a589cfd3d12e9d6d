#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace rumor {

/// XXH3, 64 bits.
std::uint64_t checksum(std::span<const std::byte> bytes);

/// The same checksum, of bytes that come in pieces.
class RunningChecksum {
 public:
  RunningChecksum();
  ~RunningChecksum();

  void add(std::span<const std::byte> bytes);
  /// Returns the checksum of what was added, and starts anew.
  std::uint64_t finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rumor
