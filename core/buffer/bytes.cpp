#include "core/buffer/bytes.h"

#include <sys/mman.h>

#include <mutex>
#include <new>

namespace rumor {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHugePage = std::size_t{2} << 20;

std::shared_ptr<std::byte> allocate(std::size_t size) {
  const bool huge = size >= 4 * kHugePage;
  const std::align_val_t alignment{huge ? kHugePage : kCacheLine};
  auto* memory = static_cast<std::byte*>(::operator new(size, alignment));
#ifdef MADV_HUGEPAGE
  if (huge) madvise(memory, size, MADV_HUGEPAGE);
#endif
  return {memory, [alignment](std::byte* owned) { ::operator delete(owned, alignment); }};
}

}  // namespace

Bytes::Bytes(std::size_t size) : memory_(size == 0 ? nullptr : allocate(size)), size_(size) {}

Bytes zeroed_floats(std::size_t count) {
  Bytes bytes(count * sizeof(float));
  if (count > 0) std::memset(bytes.data(), 0, bytes.size());
  return bytes;
}

std::size_t total_size(const Payload& payload) {
  std::size_t size = 0;
  for (const Bytes& part : payload) size += part.size();
  return size;
}

struct BytesPool::Shelf {
  std::mutex mutex;
  std::vector<std::shared_ptr<std::byte>> slabs;
};

BytesPool::BytesPool() : shelf_(std::make_shared<Shelf>()) {}

Bytes BytesPool::take(std::size_t size) {
  if (size > kSlabBytes || size < kSlabBytes / 4) return Bytes(size);
  std::shared_ptr<std::byte> slab;
  {
    const std::scoped_lock lock(shelf_->mutex);
    if (!shelf_->slabs.empty()) {
      slab = std::move(shelf_->slabs.back());
      shelf_->slabs.pop_back();
    }
  }
  if (!slab) slab = allocate(kSlabBytes);
  std::byte* memory = slab.get();
  auto give_back = [shelf = shelf_, slab = std::move(slab)](std::byte*) mutable {
    const std::scoped_lock lock(shelf->mutex);
    shelf->slabs.push_back(std::move(slab));
  };
  return {std::shared_ptr<std::byte>(memory, std::move(give_back)), size};
}

}  // namespace rumor
