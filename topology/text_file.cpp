#include "topology/text_file.h"

#include <rumor/error.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/text.h"

namespace rumor {
namespace {

void append_utf8(std::string& text, char32_t code) {
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((more == 0 ? 0 : 0xff80U >> more) | code >> (6 * more));
  for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

// What PowerShell's > writes.
std::string from_utf16(std::string_view bytes) {
  const std::size_t high = bytes[0] == '\xff' ? 1 : 0;
  const auto unit = [&](std::size_t at) -> char32_t {
    return static_cast<unsigned char>(bytes[at + high]) << 8 |
           static_cast<unsigned char>(bytes[at + 1 - high]);
  };
  std::string text;
  for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit(at) & 0x3ff);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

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
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) bytes = from_utf16(bytes);

  std::string text;
  for (std::size_t i = bytes.starts_with("\xef\xbb\xbf") ? 3 : 0; i < bytes.size(); ++i) {
    if (bytes[i] == '\0') {
      throw InvalidArgument(cat(file.string(), ":", 1 + std::ranges::count(text, '\n'),
                                ": this is not text. Save the file as UTF-8."));
    }
    if (bytes[i] != '\r' || bytes[i + 1] != '\n') text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
  return text;
}

}  // namespace rumor
