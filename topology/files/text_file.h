#pragma once

#include <filesystem>
#include <string>

namespace rumor {

/// Reads a file that a person typed, drops a byte order mark, and makes all line ends "\n". A file
/// that holds a NUL, as UTF-16 does, is returned unchanged. Throws InvalidArgument if the file
/// cannot be read, or has more than `limit` bytes.
std::string read_text_file(const std::filesystem::path& file, std::size_t limit);

}  // namespace rumor
