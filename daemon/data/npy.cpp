// NumPy's .npy: a magic string, a version, a Python dict that gives type, order and shape, then the
// values.

#include <algorithm>

#include "core/backend/cpu/strided.h"
#include "core/tensor/dtype.h"
#include "core/tensor/layout.h"
#include "core/util/text.h"
#include "daemon/data/data_file.h"

namespace rumor::daemon {
namespace {

constexpr std::size_t kMaxHeaderBytes = 65'536;

// The text that follows `'key':` in the header.
std::string_view after_key(const DataFile& file, std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(cat("'", key, "'")));
  if (colon == std::string_view::npos) file.refuse(cat("has no ", key, " in its header."));
  return trim(header.substr(colon + 1));
}

Encoding read_encoding(const DataFile& file, std::string_view text) {
  const std::string_view type = text.substr(0, text.find('\'', 1) + 1);
  const std::vector<std::string_view> known = {"b1", "u1", "u2", "u4", "u8", "i1",
                                               "i2", "i4", "i8", "f2", "f4", "f8"};
  if (type.size() != 5 || std::ranges::find(known, type.substr(2, 2)) == known.end()) {
    file.refuse(cat("has the type ", printable(type, 20), ". Save plain integers or floats."));
  }
  return {type[2] == 'b' ? 'i' : type[2], static_cast<std::size_t>(type[3] - '0'), type[1] == '>'};
}

std::vector<std::int64_t> read_shape(const DataFile& file, std::string_view text) {
  std::vector<std::int64_t> shape;
  if (text.starts_with('(')) {
    for (const std::string_view piece : split(text.substr(1, text.find(')') - 1), ',')) {
      if (!trim(piece).empty()) shape.push_back(parse_integer(trim(piece)).value_or(-1));
    }
  }
  if (shape.empty() || shape.size() > Layout::kMaxDimensions || std::ranges::min(shape) < 0) {
    file.refuse("has no usable shape in its header.");
  }
  return shape;
}

template <typename T>
void to_row_major(std::vector<T>& values, const std::vector<std::int64_t>& shape) {
  TensorView view{.data = values.data(), .shape = shape};
  view.dtype = opaque_dtype(sizeof(T));
  std::int64_t stride = 1;
  for (const std::int64_t length : shape) {
    view.strides.push_back(stride);
    stride *= length;
  }
  std::vector<T> ordered(values.size());
  cpu::Strided(view).gather(0, values.size(), ordered.data());
  values = std::move(ordered);
}

}  // namespace

Table read_npy(const std::filesystem::path& path) {
  DataFile file(path);
  const auto magic = file.read(8);
  if (std::string(magic.begin(), magic.begin() + 6) != "\x93NUMPY" || magic[6] < 1 ||
      magic[6] > 3) {
    file.refuse("is not a .npy file: its first bytes are wrong.");
  }
  const auto length_bytes = file.read(magic[6] == 1 ? 2 : 4);
  std::size_t length = 0;
  for (std::size_t i = length_bytes.size(); i-- > 0;) length = length << 8 | length_bytes[i];
  if (length > kMaxHeaderBytes) file.refuse("has a header over the limit of 64 KiB.");
  const auto header_bytes = file.read(length);
  const std::string header(header_bytes.begin(), header_bytes.end());

  const Encoding encoding = read_encoding(file, after_key(file, header, "descr"));
  Table table = file.read_table(read_shape(file, after_key(file, header, "shape")), encoding);
  if (after_key(file, header, "fortran_order").starts_with("True")) {
    std::visit([&](auto& values) { to_row_major(values, table.shape); }, table.values);
  }
  return table;
}

}  // namespace rumor::daemon
