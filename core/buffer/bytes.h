#pragma once

#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace rumor {

static_assert(std::endian::native == std::endian::little, "payloads are little-endian");

template <typename T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

/// Reference-counted memory, which all copies share. Write to it only before handing out a copy.
class Bytes {
 public:
  Bytes() = default;
  /// The memory is uninitialized, and aligned to a cache line.
  explicit Bytes(std::size_t size);
  Bytes(std::shared_ptr<std::byte> memory, std::size_t size)
      : memory_(std::move(memory)), size_(size) {}

  std::byte* data() const { return memory_.get(); }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  template <typename T = std::byte>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size_ / sizeof(T)};
  }

  Bytes slice(std::size_t offset, std::size_t size) const {
    return {std::shared_ptr<std::byte>(memory_, data() + offset), size};
  }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t size_ = 0;
};

/// Copies the text.
inline Bytes to_bytes(std::string_view text) {
  Bytes bytes(text.size());
  text.copy(bytes.as<char>().data(), text.size());
  return bytes;
}

/// Does not copy. The memory must outlive the result, and nobody may write to it through the
/// result.
inline Bytes borrow(std::span<const std::byte> bytes) {
  return {{std::shared_ptr<void>(), const_cast<std::byte*>(bytes.data())}, bytes.size()};
}

inline std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// `count` floats, all zero.
Bytes zeroed_floats(std::size_t count);

/// The bulk data of a message, as a list of parts.
using Payload = std::vector<Bytes>;

std::size_t total_size(const Payload& payload);

/// Reuses the memory of diffs, so that a steady round touches no new pages.
/// Any thread may call it, and what it hands out may outlive it.
class BytesPool {
 public:
  static constexpr std::size_t kSlabBytes = std::size_t{256} * 1024;

  BytesPool();
  Bytes take(std::size_t size);

 private:
  struct Shelf;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace rumor
