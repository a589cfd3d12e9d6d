#include "algorithms/allreduce/reducer.h"

#include <algorithm>

#include "algorithms/collectives/mean_pieces.h"

namespace rumor {
namespace {

using Memory = CodecTraits::Memory;

bool keeps(const Schedule& schedule, Memory one, Memory other) {
  return std::ranges::any_of(schedule.all_segments(), [=](const Segment& segment) {
    return segment.codec->traits().memory == one || segment.codec->traits().memory == other;
  });
}

bool keeps_errors(const Schedule& schedule) {
  return keeps(schedule, Memory::kResidual, Memory::kDgc);
}

bool keeps_momenta(const Schedule& schedule) {
  return keeps(schedule, Memory::kMomentum, Memory::kDgc);
}

}  // namespace

std::vector<UpdateRule::State> Reducer::states(const Schedule& schedule,
                                               const ValidatedOptions& options) {
  const auto needs_it = [&](const Segment& it) { return needs_remainder(schedule, *it.codec); };
  std::vector<UpdateRule::State> states;
  if (keeps_errors(schedule)) states.push_back({"error"});
  if (keeps_momenta(schedule)) states.push_back({"momentum"});
  if (options.keeps_remainder() && std::ranges::any_of(schedule.all_segments(), needs_it))
    states.push_back({"remainder"});
  return states;
}

Reducer::Reducer(const EngineContext& context, Rank self, std::span<float> codec_states,
                 std::span<float> memory)
    : context_(context),
      schedule_(context.schedule),
      seed_(context.options.seed),
      self_(self),
      threads_(context.threads),
      codec_states_(codec_states),
      errors_(memory.first(keeps_errors(schedule_) ? context.layout().flat_size() : 0)),
      momenta_(memory.subspan(errors_.size(),
                              keeps_momenta(schedule_) ? context.layout().flat_size() : 0)),
      remainder_(memory.subspan(errors_.size() + momenta_.size())),
      weight_numbers_(context.layout().tensors().size()),
      proposal_size_(Agreed::size(schedule_)),
      gradient_(zeroed_floats(context.layout().flat_size())),
      agreed_(schedule_, {}) {
  for (std::size_t number = 0; const std::size_t tensor : context.layout().weights()) {
    weight_numbers_[tensor] = number++;
  }
}

bool Reducer::offer(std::vector<bool> used, std::uint64_t round) {
  used_ = std::move(used);
  return proposal_size_ > 0 && round > schedule_.compression().float_steps;
}

Payload Reducer::combine(const Subtree& subtree) {
  Payload payload;
  if (subtree.piece == 0) {
    begin_attempt(subtree);
    if (subtree.decision.caller_state.proposes) return combine_proposals(subtree);
    encode_own(subtree);
    payload.push_back(combine_presence(subtree));
  }
  const Window piece = segments_of_piece(context_, subtree.piece);
  const std::size_t first = payload.size();
  payload.resize(first + piece.count);
  threads_.for_each(piece.count, [&](std::size_t i, std::size_t /*thread*/) {
    const std::size_t index = piece.offset + i;
    std::vector<PartialAggregate> aggregates;
    if (gives(subtree)) aggregates.push_back({1, exact_, own_[index]});
    for (const PartialMean& child : subtree.children)
      unpack_aggregates(child.payload[first + i], aggregates);
    payload[first + i] =
        merge_aggregates(schedule_, schedule_.all_segments()[index], aggregates, agreed_);
    if (!keeps_remainder(schedule_.all_segments()[index])) return;
    passages_[index] = {{aggregates.begin() + (gives(subtree) ? 1 : 0), aggregates.end()},
                        payload[first + i]};
  });
  return payload;
}

void Reducer::begin_attempt(const Subtree& subtree) {
  const Decision& decision = subtree.decision;
  round_ = decision.caller_state.round + 1;
  const Compression& compression = schedule_.compression();
  const auto needs_gradients = [](const Codec& codec) { return codec.traits().needs_gradients(); };
  exact_ = round_ <= compression.float_steps ||
           (subtree.is_alone && std::ranges::none_of(compression.codecs(), needs_gradients));
  agreed_ = Agreed(schedule_, decision.payload.empty() ? Bytes() : decision.payload[0]);
}

void Reducer::encode_own(const Subtree& subtree) {
  const auto segments = schedule_.all_segments();
  own_.assign(segments.size(), {});
  passages_.assign(segments.size(), {});
  if (!gives(subtree)) return;
  threads_.for_each(segments.size(), [&](std::size_t index, std::size_t /*thread*/) {
    own_[index] = encode(segments[index]);
  });
}

Bytes Reducer::combine_presence(const Subtree& subtree) const {
  Bytes bits(presence_bytes(schedule_.layout().weights().size()));
  std::ranges::fill(bits.as(), std::byte{0});
  for (std::size_t number = 0; gives(subtree) && number < used_.size(); ++number) {
    if (used_[number]) mark_present(bits.data(), number);
  }
  for (const PartialMean& child : subtree.children)
    std::ranges::transform(bits.as(), child.payload[0].as(), bits.data(), std::bit_or());
  return bits;
}

std::vector<bool> Reducer::apply(const Payload& result) {
  const auto segments = schedule_.all_segments();
  threads_.for_each(segments.size(), [&](std::size_t index, std::size_t /*thread*/) {
    if (keeps_remainder(segments[index]))
      update_remainder(segments[index], passages_[index], !own_[index].empty());
    apply(segments[index], own_[index], result[1 + index]);
  });
  own_.clear();
  passages_.clear();
  std::vector<bool> has_mean(schedule_.layout().weights().size());
  for (std::size_t number = 0; number < has_mean.size(); ++number) {
    has_mean[number] = is_present(result[0].data(), number);
  }
  return has_mean;
}

bool Reducer::keeps_remainder(const Segment& segment) const {
  return !remainder_.empty() && !exact_ && needs_remainder(schedule_, *segment.codec);
}

void Reducer::update_remainder(const Segment& segment, const Passage& passage, bool has_given) {
  for (const Block& block : segment.blocks) {
    if (!has_given || !is_used(block)) continue;
    const float* g = &gradient()[block.flat];
    float* kept = &remainder_[block.flat];
    for (std::size_t i = 0; i < block.count; ++i) kept[i] = limited(kept[i] + g[i]);
  }
  add_passage(schedule_, segment, passage, agreed_, remainder_);
}

bool Reducer::is_used(const Block& block) const {
  return !used_.empty() && used_[weight_numbers_[block.tensor]];
}

BlockContext Reducer::block_context(const Segment& segment, const Block& block) const {
  const bool shared = segment.codec->traits().combine == CodecTraits::Combine::kLinear;
  const EncodeContext round = {round_key(seed_, shared ? 0 : self_, round_), round_, codec_states_};
  BlockContext context = block.context(round, *segment.codec);
  context.agreed = agreed_.of(*segment.codec, block);
  return context;
}

// Returns the input of the codec, which is the gradient combined with the error memory and the
// momentum.
std::span<const float> Reducer::input(const Segment& segment, const Block& block,
                                      std::vector<float>& room) const {
  const CodecTraits& traits = segment.codec->traits();
  const std::span<const float> g = gradient_.as<float>().subspan(block.flat, block.count);
  const float gain = segment.codec->gain(block.count);
  const bool adds_remainder = keeps_remainder(segment);
  if (exact_ || (traits.memory == Memory::kNone && gain == 1 && !adds_remainder)) return g;
  room.resize(g.size());
  const float beta = traits.momentum;
  const auto fill = [&](const auto& value_at) {
    for (std::size_t i = 0; i < g.size(); ++i) room[i] = limited(value_at(g[i], block.flat + i));
  };
  if (adds_remainder) {
    fill([r = remainder_](float value, std::size_t at) { return r[at] + value; });
  } else if (traits.memory == Memory::kNone) {
    fill([gain](float value, std::size_t /*at*/) { return gain * value; });
  } else if (traits.memory == Memory::kResidual) {
    fill([e = errors_](float value, std::size_t at) { return e[at] + value; });
  } else if (traits.memory == Memory::kMomentum) {
    fill([=, u = momenta_](float value, std::size_t at) {
      return beta * u[at] + (1 - beta) * value;
    });
  } else {
    fill([=, e = errors_, u = momenta_](float value, std::size_t at) {
      return e[at] + (beta * u[at] + value);
    });
  }
  return room;
}

// The result need only be close to the true mean. What matters is that all peers get the same
// values.
Payload Reducer::combine_proposals(const Subtree& subtree) {
  const Bytes floats = zeroed_floats(proposal_size_);
  const Agreed own(schedule_, floats);
  std::vector<Agreed> children;
  double peers = subtree.includes_self ? 1 : 0;
  for (const PartialMean& child : subtree.children) {
    children.emplace_back(schedule_, child.payload[0]);
    peers += static_cast<double>(child.peers);
  }
  const auto segments = schedule_.all_segments();
  threads_.for_each(segments.size(), [&](std::size_t index, std::size_t /*thread*/) {
    const BlockCodec& codec = *segments[index].codec;
    std::vector<float> room;
    for (const Block& block : segments[index].blocks) {
      const std::span<float> proposal = own.of(codec, block);
      if (proposal.empty()) continue;
      if (subtree.includes_self && is_used(block)) {
        codec.propose(input(segments[index], block, room), block_context(segments[index], block),
                      proposal);
      }
      for (std::size_t i = 0; i < proposal.size(); ++i) {
        double sum = proposal[i];
        float most = proposal[i];
        for (std::size_t j = 0; j < children.size(); ++j) {
          const float theirs = children[j].of(codec, block)[i];
          sum += static_cast<double>(subtree.children[j].peers) * theirs;
          most = std::max(most, theirs);
        }
        const auto mean = static_cast<float>(sum / std::max(peers, 1.0));
        proposal[i] = codec.traits().agrees_on_maximum ? most : mean;
      }
    }
  });
  return {floats};
}

Bytes Reducer::encode(const Segment& segment) const {
  const BlockCodec& codec = exact_ ? schedule_.exact() : *segment.codec;
  const Bytes bytes(max_segment_bytes(codec, segment.blocks));
  SegmentWriter writer(codec, segment.blocks.size(), bytes.data());
  std::vector<float> room;
  for (const Block& block : segment.blocks) {
    if (is_used(block)) {
      writer.add(input(segment, block, room), block_context(segment, block));
    } else {
      writer.skip();
    }
  }
  return bytes.slice(0, writer.size());
}

void Reducer::apply(const Segment& segment, const Bytes& own, const Bytes& result) {
  std::vector<PartialAggregate> aggregates;
  unpack_aggregates(result, aggregates);
  if (aggregates.empty()) {
    for (const Block& block : segment.blocks)
      std::fill_n(&gradient()[block.flat], block.count, 0.0F);
    return;
  }
  const BlockCodec& codec = *segment.codec;
  MeanReader reader(schedule_, segment, aggregates, agreed_);
  std::optional<SegmentReader> own_reader;
  if (!own.empty() && !exact_ && codec.traits().memory != Memory::kNone)
    own_reader.emplace().open(codec, segment.blocks.size(), {&own, 1});
  std::vector<float> sent;
  for (const Block& block : segment.blocks) {
    if (own_reader) {
      sent.assign(block.count, 0);
      own_reader->add_agreed(agreed_.of(codec, block), sent);
      if (is_used(block)) remember(segment, block, sent);
    }
    const std::span<float> mean = gradient().subspan(block.flat, block.count);
    if (const std::byte* bytes = reader.read(block, mean)) {
      codec.remember(bytes, block.count, block.state_in(codec_states_, codec));
    }
    if (exact_ || codec.traits().combine != CodecTraits::Combine::kVote) continue;
    // Rounding may leave a tie slightly off zero.
    const float tie = 0.5F / static_cast<float>(reader.peers());
    for (float& value : mean) value = (value > tie ? 1.0F : 0.0F) - (value < -tie ? 1.0F : 0.0F);
  }
}

void Reducer::remember(const Segment& segment, const Block& block, std::span<const float> sent) {
  const CodecTraits& traits = segment.codec->traits();
  const float beta = traits.momentum;
  const float* g = gradient().data() + block.flat;
  if (traits.memory == Memory::kResidual) {
    float* e = &errors_[block.flat];
    for (std::size_t i = 0; i < sent.size(); ++i) e[i] = limited(limited(e[i] + g[i]) - sent[i]);
    return;
  }
  float* u = &momenta_[block.flat];
  if (traits.memory == Memory::kMomentum) {
    for (std::size_t i = 0; i < sent.size(); ++i) u[i] = limited(beta * u[i] + (1 - beta) * g[i]);
    return;
  }
  float* e = &errors_[block.flat];
  for (std::size_t i = 0; i < sent.size(); ++i) {
    const float velocity = beta * u[i] + g[i];
    u[i] = sent[i] != 0 ? 0 : limited(velocity);
    e[i] = sent[i] != 0 ? 0 : limited(e[i] + velocity);
  }
}

}  // namespace rumor
