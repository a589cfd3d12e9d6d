#include "algorithms/allreduce/partial_aggregate.h"

#include <algorithm>
#include <cfloat>
#include <optional>

#include "core/backend/cpu/loops.h"
#include "topology/graph.h"

namespace rumor {
namespace {

using Combine = CodecTraits::Combine;

// An aggregate starts with a 64-bit header. From the lowest bit, it holds the number of peers in 15
// bits, one bit for `exact`, and the size in bytes.
constexpr std::size_t kAggregateHeader = sizeof(std::uint64_t);
constexpr std::size_t kLinearHeader = sizeof(std::uint32_t);

void write_header(std::byte* out, std::size_t peers, bool exact, std::size_t bytes) {
  store<std::uint64_t>(out, std::min(peers, kMaxPeers) | (exact ? 0x8000U : 0U) | bytes << 16);
}

std::optional<PartialAggregate> take_aggregate(Bytes& rest) {
  if (rest.size() < kAggregateHeader) return std::nullopt;
  const auto word = load<std::uint64_t>(rest.data());
  if (word >> 16 > rest.size() - kAggregateHeader) return std::nullopt;
  PartialAggregate aggregate = {word & 0x7fff, (word & 0x8000) != 0,
                                rest.slice(kAggregateHeader, word >> 16)};
  const std::size_t taken = kAggregateHeader + aggregate.bytes.size();
  rest = rest.slice(taken, rest.size() - taken);
  return aggregate;
}

std::size_t peers_of(std::span<const PartialAggregate> aggregates) {
  std::size_t peers = 0;
  for (const PartialAggregate& aggregate : aggregates) peers += aggregate.peers;
  return peers;
}

std::size_t packed_size(std::span<const PartialAggregate> aggregates) {
  std::size_t size = aggregates.size() * kAggregateHeader;
  for (const PartialAggregate& aggregate : aggregates) size += aggregate.bytes.size();
  return size;
}

// Makes a part with one aggregate, whose blocks `fill(writer)` adds. Returns nothing if `fill`
// returns false.
template <typename Fill>
std::optional<Bytes> write_aggregate(const BlockCodec& codec, const Segment& segment,
                                     std::size_t peers, bool exact, const Fill& fill) {
  const Bytes part(kAggregateHeader + max_segment_bytes(codec, segment.blocks));
  SegmentWriter writer(codec, segment.blocks.size(), part.data() + kAggregateHeader);
  if (!fill(writer)) return std::nullopt;
  write_header(part.data(), peers, exact, writer.size());
  return part.slice(0, kAggregateHeader + writer.size());
}

// Averages blocks without decoding them. Returns nothing if the headers of a block differ, which
// only a faulty peer can cause.
std::optional<Bytes> average_linear(const Segment& segment,
                                    std::span<const PartialAggregate> aggregates) {
  std::vector<SegmentReader> readers(aggregates.size());
  for (std::size_t j = 0; j < aggregates.size(); ++j)
    readers[j].open(*segment.codec, segment.blocks.size(), {&aggregates[j].bytes, 1});
  const std::size_t peers = peers_of(aggregates);
  std::vector<double> sums;
  const auto add_block = [&](const Block& block, SegmentWriter& writer) {
    std::span<const std::byte> first;
    for (std::size_t j = 0; j < aggregates.size(); ++j) {
      const auto bytes = readers[j].take(block.count);
      if (bytes.empty()) continue;
      if (first.empty()) {
        first = bytes;
        sums.assign((bytes.size() - kLinearHeader) / sizeof(float), 0);
      }
      if (!std::ranges::equal(first.first(kLinearHeader), bytes.first(kLinearHeader))) return false;
      const auto weight = static_cast<double>(aggregates[j].peers);
      for (std::size_t i = 0; i < sums.size(); ++i) {
        sums[i] += weight * load<float>(&bytes[kLinearHeader + i * sizeof(float)]);
      }
    }
    if (first.empty()) return writer.skip(), true;
    std::byte* out = std::copy_n(first.data(), kLinearHeader, writer.reserve(first.size()));
    for (std::size_t i = 0; i < sums.size(); ++i) {
      store(out + i * sizeof(float), static_cast<float>(sums[i] / static_cast<double>(peers)));
    }
    return true;
  };
  return write_aggregate(*segment.codec, segment, peers, false, [&](SegmentWriter& writer) {
    return std::ranges::all_of(segment.blocks,
                               [&](const Block& block) { return add_block(block, writer); });
  });
}

}  // namespace

std::size_t Agreed::size(const Schedule& schedule) {
  std::size_t floats = 0;
  for (const Segment& segment : schedule.all_segments()) {
    for (const Block& block : segment.blocks) {
      floats += segment.codec->proposal_size(block.count, block.rows);
    }
  }
  return floats;
}

Agreed::Agreed(const Schedule& schedule, Bytes floats) : floats_(std::move(floats)) {
  if (floats_.empty()) return;
  starts_.resize(schedule.layout().tensors().size());
  steps_ = lengths_ = starts_;
  std::size_t start = 0;
  for (const Segment& segment : schedule.all_segments()) {
    for (const Block& block : segment.blocks) {
      const std::size_t size = segment.codec->proposal_size(block.count, block.rows);
      if (block.offset == 0) {
        starts_[block.tensor] = start;
        steps_[block.tensor] = size;
        lengths_[block.tensor] = block.count;
      }
      start += size;
    }
  }
}

std::span<float> Agreed::of(const BlockCodec& codec, const Block& block) const {
  if (floats_.empty()) return {};
  const std::size_t number = block.offset / lengths_[block.tensor];
  return floats_.as<float>().subspan(starts_[block.tensor] + number * steps_[block.tensor],
                                     codec.proposal_size(block.count, block.rows));
}

Bytes pack_aggregates(std::span<const PartialAggregate> aggregates) {
  Bytes part(packed_size(aggregates));
  std::byte* out = part.data();
  for (const PartialAggregate& aggregate : aggregates) {
    write_header(out, aggregate.peers, aggregate.exact, aggregate.bytes.size());
    out = std::ranges::copy(aggregate.bytes.as(), out + kAggregateHeader).out;
  }
  return part;
}

void unpack_aggregates(const Bytes& part, std::vector<PartialAggregate>& aggregates) {
  for (Bytes rest = part; !rest.empty();) aggregates.push_back(*take_aggregate(rest));
}

bool are_valid_aggregates(const Schedule& schedule, const Payload& payload) {
  return are_valid_aggregates(schedule, payload, {0, schedule.all_segments().size()});
}

bool are_valid_aggregates(const Schedule& schedule, const Payload& payload, Window piece) {
  const auto segments = schedule.all_segments().subspan(piece.offset, piece.count);
  const std::size_t first = piece.offset == 0 ? 1 : 0;
  if (payload.size() != first + segments.size() ||
      (first == 1 && payload[0].size() != presence_bytes(schedule.layout().weights().size()))) {
    return false;
  }
  for (std::size_t i = 0; i < segments.size(); ++i) {
    std::size_t peers = 0;
    for (Bytes rest = payload[first + i]; !rest.empty();) {
      const std::optional<PartialAggregate> aggregate = take_aggregate(rest);
      if (!aggregate || aggregate->peers == 0) return false;
      peers += aggregate->peers;
      const BlockCodec& codec = aggregate->exact ? schedule.exact() : *segments[i].codec;
      if (peers > kMaxPeers || !is_valid_segment(codec, segments[i].blocks, {&aggregate->bytes, 1}))
        return false;
    }
  }
  return true;
}

bool are_valid_proposals(const Schedule& schedule, const Payload& payload) {
  return payload.size() == 1 && payload[0].size() == Agreed::size(schedule) * sizeof(float) &&
         cpu::all_finite(payload[0].as<float>());
}

MeanReader::MeanReader(const Schedule& schedule, const Segment& segment,
                       std::span<const PartialAggregate> aggregates, const Agreed& agreed)
    : segment_(segment), aggregates_(aggregates), agreed_(agreed), peers_(peers_of(aggregates)) {
  for (const PartialAggregate& aggregate : aggregates) {
    readers_.emplace_back().open(aggregate.exact ? schedule.exact() : *segment.codec,
                                 segment.blocks.size(), {&aggregate.bytes, 1});
  }
}

const std::byte* MeanReader::read(const Block& block, std::span<float> mean) {
  const std::span<const float> agreed = agreed_.of(*segment_.codec, block);
  std::ranges::fill(mean, 0.0F);
  if (aggregates_.size() == 1) {
    const std::byte* bytes = readers_[0].add_agreed(agreed, mean);
    return aggregates_[0].exact ? nullptr : bytes;
  }
  const Combine combine = segment_.codec->traits().combine;
  const auto is_gathered = [](const PartialAggregate& aggregate) {
    return aggregate.peers == 1 && !aggregate.exact;
  };
  if (combine != Combine::kRecode && std::ranges::all_of(aggregates_, is_gathered)) {
    for (SegmentReader& reader : readers_) reader.add_agreed(agreed, mean);
    const auto peers = static_cast<float>(peers_);
    for (float& sum : mean) sum = std::max(-FLT_MAX, std::min(sum / peers, FLT_MAX));
    return nullptr;
  }
  // In float64, nothing overflows, and equal values give exactly that value.
  sums_.assign(mean.size(), 0);
  for (std::size_t j = 0; j < readers_.size(); ++j) {
    if (readers_[j].add_agreed(agreed, mean) == nullptr) continue;
    const auto weight = static_cast<double>(aggregates_[j].peers);
    for (std::size_t i = 0; i < mean.size(); ++i) sums_[i] += weight * std::exchange(mean[i], 0.0F);
  }
  const auto peers = static_cast<double>(peers_);
  for (std::size_t i = 0; i < mean.size(); ++i) mean[i] = static_cast<float>(sums_[i] / peers);
  return nullptr;
}

Bytes merge_aggregates(const Schedule& schedule, const Segment& segment,
                       std::span<const PartialAggregate> aggregates, const Agreed& agreed) {
  if (aggregates.size() <= 1) return pack_aggregates(aggregates);
  const Combine combine = segment.codec->traits().combine;
  const bool coded = std::ranges::none_of(aggregates, &PartialAggregate::exact);
  if (coded && combine == Combine::kLinear) {
    if (std::optional<Bytes> mean = average_linear(segment, aggregates)) return *mean;
  } else if (coded && combine != Combine::kRecode) {
    if (packed_size(aggregates) <= max_segment_bytes(schedule.exact(), segment.blocks))
      return pack_aggregates(aggregates);
  }
  const bool exact = !coded || combine != Combine::kRecode;
  MeanReader reader(schedule, segment, aggregates, agreed);
  std::vector<float> mean;
  return *write_aggregate(exact ? schedule.exact() : *segment.codec, segment, reader.peers(), exact,
                          [&](SegmentWriter& writer) {
                            for (const Block& block : segment.blocks) {
                              mean.resize(block.count);
                              reader.read(block, mean);
                              writer.add(mean, {});
                            }
                            return true;
                          });
}

}  // namespace rumor
