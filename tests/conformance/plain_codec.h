#pragma once

#include <span>
#include <vector>

#include "core/backend/schedule.h"
#include "core/util/float_mode.h"

// Encoding and decoding without a back end, for tests.
namespace rumor::conformance {

/// Encodes one tensor whose first dimension is `rows`, from a codec state of zeros.
inline std::vector<std::byte> encode_tensor(const Codec& codec, std::span<const float> values,
                                            EncodeContext context = {}, std::size_t rows = 1) {
  std::vector<float> states(codec.state_size(values.size(), rows));
  context.states = states;
  std::vector<std::byte> payload(codec.max_bytes(values.size()));
  payload.resize(codec.encode(values, rows, context, payload.data()));
  return payload;
}

/// Adds a valid diff, with each part in one piece, to a flat copy.
inline void add_diff(const Schedule& schedule, Slice slice, const Payload& diff,
                     std::span<float> flat) {
  const IeeeMode ieee;
  SegmentReader reader;
  for (std::size_t i = 0; i < diff.size(); ++i) {
    const Segment& segment = schedule.segments(slice)[i];
    reader.open(*segment.codec, segment.blocks.size(), {&diff[i], 1});
    for (const Block& block : segment.blocks)
      reader.add_to(flat.subspan(block.flat, block.count), block.ahead);
  }
}

}  // namespace rumor::conformance
