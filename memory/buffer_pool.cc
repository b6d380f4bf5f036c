#include "memory/buffer_pool.h"

#include <cstring>
#include <new>

#include "absl/log/check.h"
#include "base/units.h"

namespace banyan::memory {
namespace {

constexpr size_t kCacheLine = 64;
constexpr uint64_t kMaxIdleBytes = 64 * kMiB;

}  // namespace

// A Buffer is the header in front of its bytes, in the same allocation.
class alignas(kCacheLine) BufferPool::Buffer final : public Storage {
 public:
  Buffer(BufferPool& owner, size_t bytes) : pool(owner), capacity(bytes) {}

  std::byte* data() { return reinterpret_cast<std::byte*>(this) + sizeof(Buffer); }

  BufferPool& pool;
  const size_t capacity;
  Buffer* next_idle = nullptr;

 private:
  void OnUnused() override { pool.Recycle(this); }
  bool disposable() const override { return true; }
  Extent extent() override { return {data(), capacity}; }
};

BufferPool::~BufferPool() {
  Trim();
  CHECK_EQ(bytes_, 0U) << "a payload outlived its pool";
}

Payload BufferPool::Take(size_t size) {
  if (size == 0) return {};
  const size_t capacity = Footprint(size);
  Buffer*& top = idle_[std::countr_zero(capacity)];
  Buffer* buffer = top;
  if (buffer != nullptr) {
    top = buffer->next_idle;
    idle_bytes_ -= capacity;
  } else {
    buffer = new (::operator new(sizeof(Buffer) + capacity, std::align_val_t{kCacheLine}))
        Buffer(*this, capacity);
    bytes_ += capacity;
  }
  return {buffer, buffer->data(), size};
}

Payload BufferPool::Copy(std::string_view bytes) {
  Payload payload = Take(bytes.size());
  if (!bytes.empty()) std::memcpy(payload.data(), bytes.data(), bytes.size());
  return payload;
}

void BufferPool::Trim() {
  if (idle_bytes_ == 0) return;
  for (Buffer*& top : idle_) {
    while (top != nullptr) Free(std::exchange(top, top->next_idle));
  }
  idle_bytes_ = 0;
}

void BufferPool::Recycle(Buffer* buffer) {
  if (idle_bytes_ + buffer->capacity > kMaxIdleBytes) return Free(buffer);
  idle_bytes_ += buffer->capacity;
  buffer->next_idle = std::exchange(idle_[std::countr_zero(buffer->capacity)], buffer);
}

void BufferPool::Free(Buffer* buffer) {
  bytes_ -= buffer->capacity;
  buffer->~Buffer();
  ::operator delete(buffer, std::align_val_t{kCacheLine});
}

}  // namespace banyan::memory
