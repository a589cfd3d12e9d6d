#include "daemon/data/data_file.h"

#include <rumor/error.h>
#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "core/tensor/half.h"
#include "core/util/text.h"

namespace rumor::daemon {
namespace {

double decode(const std::uint8_t* bytes, Encoding encoding) {
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < encoding.size; ++i) {
    bits = bits << 8 | bytes[encoding.big_endian ? i : encoding.size - 1 - i];
  }
  if (encoding.kind == 'u') return static_cast<double>(bits);
  if (encoding.kind == 'i') {
    const std::size_t unused = 64 - 8 * encoding.size;
    return static_cast<double>(static_cast<std::int64_t>(bits << unused) >> unused);
  }
  if (encoding.size == 2) return Float16::widen(static_cast<std::uint16_t>(bits));
  if (encoding.size == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return std::bit_cast<double>(bits);
}

}  // namespace

DataFile::DataFile(std::filesystem::path path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb"), gzclose) {
  if (!file_) refuse(cat("cannot be read: ", std::strerror(errno), "."));
  gzbuffer(file_.get(), 1 << 18);
}

std::vector<std::uint8_t> DataFile::read_up_to(std::size_t count) {
  constexpr std::size_t kChunk = std::size_t{1} << 22;
  std::vector<std::uint8_t> bytes;
  while (bytes.size() < count) {
    const std::size_t had = bytes.size();
    const std::size_t wanted = std::min(kChunk, count - had);
    bytes.resize(had + wanted);
    const int got = gzread(file_.get(), &bytes[had], static_cast<unsigned>(wanted));
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) refuse(cat("cannot be read: ", std::strerror(errno), "."));
    if (status == Z_BUF_ERROR) refuse("is truncated: its gzip stream ends early. Get it again.");
    if (got < 0) refuse("is corrupt: its gzip stream does not decode. Get it again.");
    bytes.resize(had + got);
    if (static_cast<std::size_t>(got) < wanted) break;
  }
  position_ += bytes.size();
  return bytes;
}

std::vector<std::uint8_t> DataFile::read(std::size_t count) {
  const std::size_t needed = position_ + count;
  auto bytes = read_up_to(count);
  if (bytes.size() < count) {
    refuse(cat("is truncated: it has ", position_, " bytes and needs ", needed, ". Get it again."));
  }
  return bytes;
}

Table DataFile::read_table(std::vector<std::int64_t> shape, Encoding encoding) {
  std::size_t size = encoding.size;
  for (const std::int64_t length : shape) {
    if (length < 1) refuse(cat("is empty: its shape is [", join(shape), "]."));
    if (__builtin_mul_overflow(size, length, &size) || size > kMaxBytes) {
      refuse(cat("claims the shape [", join(shape), "], which is over the limit of 16 GiB."));
    }
  }
  std::vector<std::uint8_t> bytes = read(size);
  if (!read_up_to(1).empty()) {
    refuse(cat("has more bytes than its shape [", join(shape), "] accounts for."));
  }
  if (encoding.kind == 'u' && encoding.size == 1) return {std::move(shape), std::move(bytes)};

  const auto decode_all = [&]<typename Real>(std::vector<Real> values) -> Table {
    values.resize(size / encoding.size);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<Real>(decode(&bytes[i * encoding.size], encoding));
      if (!std::isfinite(static_cast<float>(values[i])))
        refuse(cat("holds NaN or Inf, first as value ", i, "."));
    }
    return {std::move(shape), std::move(values)};
  };
  const bool fits_float = encoding.size <= (encoding.kind == 'f' ? 4 : 2);
  return fits_float ? decode_all(std::vector<float>()) : decode_all(std::vector<double>());
}

void DataFile::refuse(const std::string& problem) const {
  throw InvalidArgument(cat(path_.string(), " ", problem));
}

}  // namespace rumor::daemon
