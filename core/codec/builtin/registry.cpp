#include "core/codec/builtin/registry.h"

#include "core/util/text.h"

// Add one line per codec. A file in this folder defines its function make_NAME.
#define RUMOR_CODECS(CODEC) \
  CODEC(fp32)               \
  CODEC(fp16)               \
  CODEC(bf16)               \
  CODEC(minmax8)            \
  CODEC(minmax4)            \
  CODEC(minmax3)            \
  CODEC(twobit)             \
  CODEC(terngrad)           \
  CODEC(sketch)             \
  CODEC(sign)               \
  CODEC(signsgd)            \
  CODEC(signum)             \
  CODEC(onebit)             \
  CODEC(qsgd)               \
  CODEC(natural)            \
  CODEC(topk)               \
  CODEC(threshold)          \
  CODEC(dgc)                \
  CODEC(randomk)            \
  CODEC(adaq)               \
  CODEC(quantile)           \
  CODEC(u8bit)              \
  CODEC(inceptionn)         \
  CODEC(powersgd)

namespace rumor {

#define RUMOR_DECLARE(name) std::unique_ptr<BlockCodec> make_##name(CodecSpec& spec);
RUMOR_CODECS(RUMOR_DECLARE)

std::vector<std::string_view> codec_names() {
#define RUMOR_NAME(name) #name,
  return {RUMOR_CODECS(RUMOR_NAME)};
}

std::unique_ptr<BlockCodec> make_block_codec(CodecSpec& spec, const ExtraCodecs* extra) {
#define RUMOR_TRY(it) \
  if (spec.name() == #it) return make_##it(spec);
  RUMOR_CODECS(RUMOR_TRY)

  std::vector<std::string_view> names = codec_names();
  if (extra != nullptr) {
    for (const auto& [name, make] : extra->makers) {
      if (name == spec.name()) return make(spec);
      names.emplace_back(name);
    }
  }
  spec.refuse(cat("there is no such codec. ", suggest(spec.name(), names)));
}

}  // namespace rumor
