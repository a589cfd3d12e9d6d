#include "core/codecs/registry.h"

#include "core/text.h"

// One line a codec. Its file defines make_NAME.
#define RUMOR_CODECS(CODEC) \
  CODEC(fp32)               \
  CODEC(minmax8)            \
  CODEC(minmax4)

namespace rumor {

#define RUMOR_DECLARE(name) std::unique_ptr<BlockCodec> make_##name(CodecSpec& spec);
RUMOR_CODECS(RUMOR_DECLARE)

std::unique_ptr<BlockCodec> make_block_codec(CodecSpec& spec) {
  using Maker = std::unique_ptr<BlockCodec> (*)(CodecSpec&);
#define RUMOR_ENTRY(name) {#name, make_##name},
  const std::vector<std::pair<std::string_view, Maker>> entries = {RUMOR_CODECS(RUMOR_ENTRY)};

  std::vector<std::string_view> names;
  for (const auto& [name, make] : entries) {
    if (name == spec.name()) return make(spec);
    names.push_back(name);
  }
  spec.refuse(cat("there is no such codec. ", suggest(spec.name(), names)));
}

}  // namespace rumor
