// IDX, the format of MNIST: two zero bytes, a type code, the number of dimensions, their sizes as
// 32-bit integers, then the values. All numbers are big-endian.

#include <map>

#include "daemon/data/data_file.h"

namespace rumor::daemon {

Table read_idx(const std::filesystem::path& path) {
  const std::map<std::uint8_t, Encoding> encodings = {
      {0x08, {'u', 1, true}}, {0x09, {'i', 1, true}}, {0x0b, {'i', 2, true}},
      {0x0c, {'i', 4, true}}, {0x0d, {'f', 4, true}}, {0x0e, {'f', 8, true}}};
  DataFile file(path);
  const auto magic = file.read(4);
  if (magic[0] != 0 || magic[1] != 0 || !encodings.contains(magic[2]) || magic[3] == 0) {
    file.refuse("is not an IDX file: its first bytes are wrong.");
  }
  std::vector<std::int64_t> shape(magic[3]);
  for (std::int64_t& length : shape) {
    for (const std::uint8_t byte : file.read(4)) length = length << 8 | byte;
  }
  return file.read_table(std::move(shape), encodings.at(magic[2]));
}

}  // namespace rumor::daemon
