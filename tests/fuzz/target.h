#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

// The readers of outside bytes, as fuzz targets. Each aborts if a promise breaks. Random bytes
// would never pass a checksum, so a target can also put the right one on its input.
namespace rumor::test {

struct FuzzTarget {
  /// Valid inputs to start from.
  std::vector<std::string> (*seeds)();
  void (*run)(std::span<const std::byte> input);
};

/// Frames, on into the handshake, the status reader or running peers.
FuzzTarget fuzz_frames();
/// Each codec's decoder.
FuzzTarget fuzz_payloads();
/// A peer's state, and rumord's file.
FuzzTarget fuzz_checkpoints();

}  // namespace rumor::test
