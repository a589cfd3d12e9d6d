#include "algorithms/collectives/mean_pieces.h"

#include <algorithm>

#include "core/backend/cpu/loops.h"

namespace rumor {
namespace {

// The threads share the segments of one piece, so a piece of the gradients should have several.
constexpr std::size_t kMostGradientPieces = 16;

// A model of one piece travels exactly, since fewer bits would save no time.
std::optional<Codec> codec_of_pieces(const EngineContext& context) {
  const std::string& name = context.options.average_codec;
  if (name == "fp32" || count_pieces(context, PayloadKind::kTensors) == 1) return std::nullopt;
  // A block may span two tensors of different scale, so blocks are short.
  return Codec(name == "minmax8" ? "minmax8:block=256" : name);
}

}  // namespace

std::size_t count_pieces(const EngineContext& context, PayloadKind kind) {
  std::size_t count = 1;
  if (kind == PayloadKind::kTensors)
    count = (context.flat_bytes() + context.piece_bytes() - 1) / context.piece_bytes();
  if (kind == PayloadKind::kAggregates)
    count = std::min(context.schedule.all_segments().size(), kMostGradientPieces);
  return std::max<std::size_t>(count, 1);
}

Window values_of_piece(const EngineContext& context, std::size_t piece) {
  const std::size_t values = context.piece_bytes() / sizeof(float);
  return {piece * values, std::min(values, context.layout().flat_size() - piece * values)};
}

Window segments_of_piece(const EngineContext& context, std::size_t piece) {
  const std::size_t segments = context.schedule.all_segments().size();
  const std::size_t pieces = count_pieces(context, PayloadKind::kAggregates);
  const std::size_t first = piece * segments / pieces;
  return {first, (piece + 1) * segments / pieces - first};
}

Bytes encode_piece(const EngineContext& context, const Bytes& values) {
  const std::optional<Codec> codec = codec_of_pieces(context);
  if (!codec) return values;
  const Bytes part(codec->max_bytes(values.as<float>().size()));
  return part.slice(0, codec->encode(values.as<float>(), 1, {}, part.data()));
}

void decode_piece(const EngineContext& context, const Bytes& part, std::span<float> values) {
  if (const std::optional<Codec> codec = codec_of_pieces(context))
    return codec->decode(part.as(), values);
  std::ranges::copy(part.as<float>(), values.begin());
}

bool is_valid_piece(const EngineContext& context, const Bytes& part, std::size_t piece) {
  const std::size_t count = values_of_piece(context, piece).count;
  if (const std::optional<Codec> codec = codec_of_pieces(context))
    return is_valid_segment(codec->blocks(), cut_blocks(*codec, 0, count, 0), {&part, 1});
  return part.size() == count * sizeof(float) && cpu::all_finite(part.as<float>());
}

void append_piece(const EngineContext& context, const PartialMean& piece, Payload& whole) {
  auto rest = piece.payload.begin();
  if (piece.payload_kind == PayloadKind::kTensors) {
    if (whole.empty()) whole.emplace_back(context.flat_bytes());
    const auto [offset, count] = values_of_piece(context, piece.piece);
    decode_piece(context, *rest++, whole[0].as<float>().subspan(offset, count));
  }
  whole.insert(whole.end(), rest, piece.payload.end());
}

}  // namespace rumor
