#include "core/codec/compression.h"

#include <fnmatch.h>
#include <rumor/error.h>

#include <algorithm>
#include <ranges>

#include "core/util/text.h"

namespace rumor {
namespace {

constexpr std::string_view kFor = " for ";

// A tensor's layer is its name up to the last dot. A name without a dot is a layer by itself.
std::string_view layer_of(std::string_view name) { return name.substr(0, name.rfind('.')); }

}  // namespace

Compression::Compression(std::string_view text, CodecUse use, const ExtraCodecs* extra) {
  if (text.size() > kMaxBytes) {
    throw InvalidArgument(cat("codec has ", text.size(), " bytes; the limit is ", kMaxBytes, "."));
  }
  for (const std::string_view clause : split(text, ';')) {
    if (trim(clause).empty() && !codecs_.empty()) continue;
    const std::size_t cut = lowercase(clause).find(kFor);
    if ((cut == std::string::npos) != codecs_.empty()) {
      throw InvalidArgument(
          cat("codec ", quote(text), ": write one codec for all tensors, then the ",
              "exceptions, as in \"sign; fp32 for size<4096; fp16 for *.bias\"."));
    }
    Codec codec(clause.substr(0, cut), use, extra);
    const auto index = static_cast<std::size_t>(
        std::ranges::find(codecs_, codec.spec(), &Codec::spec) - codecs_.begin());
    spec_ += (codecs_.empty() ? "" : "; ") + codec.spec();
    if (index == codecs_.size()) codecs_.push_back(std::move(codec));
    if (cut == std::string::npos) continue;
    exceptions_.push_back(parse_tensors(trim(clause.substr(cut + kFor.size()))));
    exceptions_.back().codec = index;
    spec_ += cat(kFor, exceptions_.back().pattern);
  }
}

Compression::Exception Compression::parse_tensors(std::string_view text) {
  const std::string word = lowercase(text);
  if (word == "last_layer") return {Exception::Kind::kLastLayer, word};
  const std::size_t sign = word.find_first_of("<>");
  if (sign == std::string::npos) return {Exception::Kind::kName, std::string(text)};
  const auto size = parse_integer(trim(text.substr(sign + 1)));
  if (trim(std::string_view(word).substr(0, sign)) != "size" || !size || *size < 0) {
    throw InvalidArgument(
        cat("codec: ", quote(text), " is not a size. Write size<4096 or size>1000000."));
  }
  return {word[sign] == '<' ? Exception::Kind::kSmaller : Exception::Kind::kLarger,
          cat("size", word[sign], *size), static_cast<std::size_t>(*size)};
}

bool Compression::Exception::fits(const TensorInfo& tensor, const TensorInfo& last) const {
  if (kind == Kind::kSmaller) return tensor.count < size;
  if (kind == Kind::kLarger) return tensor.count > size;
  if (kind == Kind::kName) return fnmatch(pattern.c_str(), tensor.name.c_str(), 0) == 0;
  return &tensor == &last || (!last.name.empty() && layer_of(tensor.name) == layer_of(last.name));
}

std::vector<std::size_t> Compression::assign(const Layout& layout) const {
  const std::vector<std::size_t>& weights = layout.weights();
  std::vector<std::size_t> chosen(weights.size());
  if (weights.empty()) return chosen;
  const TensorInfo& last = layout[weights.back()];
  for (const Exception& rule : std::views::reverse(exceptions_)) {
    bool used = rule.kind != Exception::Kind::kName;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      if (!rule.fits(layout[weights[i]], last)) continue;
      chosen[i] = rule.codec;
      used = true;
    }
    if (used) continue;
    throw InvalidArgument(cat("codec: no weight is named ", quote(rule.pattern),
                              ". Names are like ", quote(last.name),
                              ", and * stands for any text."));
  }
  return chosen;
}

}  // namespace rumor
