#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "topology/setting.h"

// Reads the YAML that users type. Everything here throws InvalidArgument with the place.
namespace rumor {

inline constexpr std::size_t kMaxYamlBytes = std::size_t{1} << 20;
inline constexpr std::size_t kMaxYamlDepth = 16;
/// This counts each alias as the values that it stands for.
inline constexpr std::size_t kMaxYamlValues = 200'000;

Setting read_yaml_file(const std::filesystem::path& file);
/// Like `read_yaml_file`, for text that `read_text_file` has returned.
Setting parse_yaml_file(const std::string& text, const std::string& file);

/// Reads the value of a flag or an argument, such as `{kind: torus, rows: 2}`.
Setting parse_yaml_value(const std::string& text, const std::string& place);

/// Writes a value on one line, in a form that `parse_yaml_value` reads.
std::string to_yaml_value(const Setting& setting);

/// Applies an override such as `gossip.codec=minmax4`.
void apply_override(Setting& root, std::string_view assignment);

}  // namespace rumor
