#include "topology/files/text_file.h"

#include <rumor/error.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/util/text.h"

namespace rumor {
std::string read_text_file(const std::filesystem::path& file, std::size_t limit) {
  std::ifstream stream(file, std::ios::binary);
  std::string bytes(limit + 1, '\0');
  stream.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  if (!stream.is_open() || stream.bad()) {
    throw InvalidArgument(cat("cannot read ", file.string(), ": ", std::strerror(errno), "."));
  }
  bytes.resize(stream.gcount());
  if (bytes.size() > limit) {
    throw InvalidArgument(cat(file.string(), ": larger than the limit of ", limit, " bytes."));
  }
  if (bytes.find('\0') != std::string::npos) return bytes;

  std::string text;
  for (std::size_t i = bytes.starts_with("\xef\xbb\xbf") ? 3 : 0; i < bytes.size(); ++i) {
    if (bytes[i] != '\r' || bytes[i + 1] != '\n') text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  return text;
}

}  // namespace rumor
