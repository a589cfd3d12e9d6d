#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/util/descriptor.h"

namespace rumor {

/// Makes a folder and its parents. Throws InvalidArgument if it cannot.
void make_folder(const std::filesystem::path& folder);

/// Locks a file or folder for as long as the result lives. Returns nothing if another process holds
/// the lock.
std::optional<Descriptor> claim(const std::filesystem::path& path);

/// Throws InvalidArgument if the path is not a regular file, cannot be read, or has more than
/// `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

/// Writes a file whole or not at all. After an error or a crash, the old file stays. A crash may
/// leave a temporary file beside it, whose name starts with the file's and ends in ".tmp".
void replace_file(const std::filesystem::path& path,
                  std::span<const std::span<const std::byte>> pieces, mode_t mode = 0666);
void replace_file(const std::filesystem::path& path, std::string_view text, mode_t mode = 0666);

}  // namespace rumor
