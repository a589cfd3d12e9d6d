#include "runtime/util/files.h"

#include <fcntl.h>
#include <rumor/error.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/util/text.h"
#include "runtime/security/token.h"

namespace rumor {
namespace {

bool write_all(int file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(written);
  }
  return true;
}

}  // namespace

void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    throw InvalidArgument(
        cat("cannot make the folder ", folder.string(), ": ", error.message(), "."));
  }
}

// On a file system without locks, every claim succeeds.
std::optional<Descriptor> claim(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return std::nullopt;
  return file;
}

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const auto refuse = [&](const std::string& cause) {
    throw InvalidArgument(cat("cannot read ", path.string(), ": ", cause, "."));
  };
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) refuse(std::strerror(errno));
  if (!S_ISREG(status.st_mode)) refuse("it is not a file");
  if (std::cmp_greater(status.st_size, limit)) refuse(cat("it has more than ", limit, " bytes"));
  std::string text(status.st_size, '\0');
  for (std::size_t done = 0; done < text.size();) {
    const ssize_t count = read(file.get(), text.data() + done, text.size() - done);
    if (count == 0) text.resize(done);
    if (count < 0 && errno != EINTR) refuse(std::strerror(errno));
    if (count > 0) done += count;
  }
  return text;
}

void replace_file(const std::filesystem::path& path,
                  std::span<const std::span<const std::byte>> pieces, mode_t mode) {
  const std::string draft = cat(path.string(), ".", random_secret().substr(0, 12), ".tmp");
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  bool ok = file >= 0;
  for (const auto& piece : pieces) ok = ok && write_all(file, piece);
  ok = ok && fsync(file) == 0 && rename(draft.c_str(), path.c_str()) == 0;
  const int cause = errno;
  if (file >= 0) close(file);
  if (ok) {
    // Sync the folder, so that the new name survives a power cut before anyone removes an older
    // file.
    const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
    fsync(Descriptor(open(folder.c_str(), O_RDONLY | O_CLOEXEC)).get());
    return;
  }
  unlink(draft.c_str());
  throw Error(cat("cannot write ", path.string(), ": ", std::strerror(cause), "."));
}

void replace_file(const std::filesystem::path& path, std::string_view text, mode_t mode) {
  const std::span<const std::byte> piece = std::as_bytes(std::span(text));
  replace_file(path, std::span(&piece, 1), mode);
}

}  // namespace rumor
