#include "core/codec.h"

#include <rumor/error.h>

#include <algorithm>
#include <cmath>

#include "core/codecs/registry.h"
#include "core/float_mode.h"
#include "core/segment.h"
#include "core/text.h"

namespace rumor {

CodecSpec::CodecSpec(std::string_view text) : text_(text) {
  const std::size_t colon = text.find(':');
  name_ = lowercase(trim(text.substr(0, colon)));
  if (colon == std::string_view::npos) return;
  for (const std::string_view option : split(text.substr(colon + 1), ',')) {
    const auto sides = split(option, '=');
    if (sides.size() != 2) {
      refuse(cat("the option ", quote(option), " is not KEY=VALUE, as in \"minmax8:block=0\"."));
    }
    if (!untaken_.emplace(lowercase(trim(sides[0])), trim(sides[1])).second) {
      refuse(cat("the option ", quote(sides[0]), " is given twice."));
    }
  }
}

std::int64_t CodecSpec::take_integer(std::string_view key, std::int64_t fallback,
                                     std::int64_t least, std::int64_t most) {
  known_.push_back(key);
  const auto option = untaken_.extract(std::string(key));
  if (!option) return fallback;
  const auto value = parse_integer(option.mapped());
  if (!value || *value < least || *value > most) {
    refuse(cat(key, " must be a whole number from ", least, " to ", most, "."));
  }
  if (*value != fallback) changed_.push_back(cat(key, "=", *value));
  return *value;
}

std::string CodecSpec::finish() const {
  if (!untaken_.empty()) {
    const std::string& key = untaken_.begin()->first;
    refuse(cat("there is no option ", quote(key), ". ", suggest(key, known_)));
  }
  return changed_.empty() ? name_ : cat(name_, ":", join(changed_, ","));
}

void CodecSpec::refuse(const std::string& problem) const {
  throw InvalidArgument(cat("codec ", quote(text_), ": ", problem));
}

Codec::Codec(std::string_view spec) {
  CodecSpec options(spec);
  blocks_ = make_block_codec(options);
  block_ = options.take_integer("block", kDefaultBlock, 0, std::int64_t{1} << 30);
  spec_ = options.finish();
}

std::vector<std::byte> Codec::encode(std::span<const float> values) const {
  const auto bad = std::ranges::find_if(values, [](float value) { return !std::isfinite(value); });
  if (bad != values.end()) {
    throw InvalidArgument(
        cat("value ", bad - values.begin(), " is ", *bad, ". Only finite values can be encoded."));
  }
  const IeeeMode ieee;
  const std::vector<Block> blocks = cut_blocks(*this, 0, values.size(), 0);
  std::vector<std::byte> payload(max_segment_bytes(*blocks_, blocks));
  SegmentWriter writer(*blocks_, blocks.size(), payload.data());
  for (const Block& block : blocks) writer.add(values.subspan(block.offset, block.count));
  payload.resize(writer.size());
  return payload;
}

void Codec::check(std::span<const std::byte> payload, std::size_t count) const {
  if (!is_valid_segment(*blocks_, cut_blocks(*this, 0, count, 0), payload)) {
    throw InvalidArgument(cat("these ", payload.size(), " bytes are not ", count,
                              " values in the codec ", spec_, "."));
  }
}

void Codec::decode(std::span<const std::byte> payload, std::span<float> values) const {
  const IeeeMode ieee;
  check(payload, values.size());
  std::ranges::fill(values, 0.0F);
  add_segment(*blocks_, cut_blocks(*this, 0, values.size(), 0), payload.data(), values.data());
}

}  // namespace rumor
