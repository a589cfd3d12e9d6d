#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <variant>
#include <vector>

struct gzFile_s;

namespace rumor::daemon {

/// An array from a data file, row-major. Bytes stay bytes. Other types become float32 if that
/// holds them exactly, and otherwise float64.
struct Table {
  std::vector<std::int64_t> shape;
  std::variant<std::vector<std::uint8_t>, std::vector<float>, std::vector<double>> values;
};

/// How a file stores one number.
struct Encoding {
  char kind = 'u';  ///< 'u', 'i' or 'f', as in NumPy.
  std::size_t size = 1;
  bool big_endian = false;
};

/// A file, plain or gzip, read from front to back. Each method throws InvalidArgument with the
/// file's name. Memory grows with what is read, never with what a header claims.
class DataFile {
 public:
  static constexpr std::size_t kMaxBytes = std::size_t{16} << 30;

  explicit DataFile(std::filesystem::path path);

  /// Returns fewer bytes only if the file has ended.
  std::vector<std::uint8_t> read_up_to(std::size_t count);
  std::vector<std::uint8_t> read(std::size_t count);
  /// Reads an array that must fill the rest of the file.
  Table read_table(std::vector<std::int64_t> shape, Encoding encoding);

  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::size_t position_ = 0;
};

// The readers for each format.

Table read_idx(const std::filesystem::path& path);
Table read_npy(const std::filesystem::path& path);

struct CifarRecords {
  Table images;
  Table labels;
};
/// A record has `label_bytes` labels, of which the last is used, and then a 3 x 32 x 32 image.
CifarRecords read_cifar(const std::vector<std::filesystem::path>& paths, std::size_t label_bytes);

}  // namespace rumor::daemon
