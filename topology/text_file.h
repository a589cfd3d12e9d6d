#pragma once

#include <filesystem>
#include <string>

namespace rumor {

/// Reads a file that a person typed, with no byte order mark and with "\n" between lines. One that
/// holds a NUL, as UTF-16 does, stays as it is.
/// Throws InvalidArgument if it cannot, or if the file has more than `limit` bytes.
std::string read_text_file(const std::filesystem::path& file, std::size_t limit);

}  // namespace rumor
