#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace rumor {

/// Makes a folder and its parents. Throws InvalidArgument if it cannot.
void make_folder(const std::filesystem::path& folder);

/// Writes a file whole or not at all: on an error or a crash, the old one stays.
void replace_file(const std::filesystem::path& path,
                  std::span<const std::span<const std::byte>> pieces, mode_t mode = 0666);
void replace_file(const std::filesystem::path& path, std::string_view text, mode_t mode = 0666);

}  // namespace rumor
