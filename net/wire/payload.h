// A frame's bytes: a view that keeps its memory alive. Copies share the memory, so a chunk for
// eight children is held once. Payloads stay on the thread of the member that made them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

namespace banyan {

// Memory that payloads refer to: a pool's buffer, or a tensor that a caller has lent.
class Storage {
 public:
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

 protected:
  Storage() = default;
  ~Storage() = default;

 private:
  friend class Payload;

  // The last payload has let go.
  virtual void OnUnused() = 0;
  // Whether a sole holder may write over the bytes.
  virtual bool disposable() const = 0;

  uint32_t references_ = 0;
};

class Payload {
 public:
  Payload() = default;
  // With a null `storage`, the caller keeps the memory alive for as long as any copy exists.
  Payload(Storage* storage, void* data, size_t size)
      : storage_(storage), data_(static_cast<std::byte*>(data)), size_(size) {
    if (storage_ != nullptr) ++storage_->references_;
  }
  Payload(const Payload& other) : Payload(other.storage_, other.data_, other.size_) {}
  Payload(Payload&& other) noexcept { Swap(other); }
  Payload& operator=(Payload other) noexcept {
    Swap(other);
    return *this;
  }
  ~Payload() {
    if (storage_ != nullptr && --storage_->references_ == 0) storage_->OnUnused();
  }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::string_view view() const { return {reinterpret_cast<const char*>(data_), size_}; }

  Payload Slice(size_t offset, size_t size) const { return {storage_, data_ + offset, size}; }

  // True where nobody else can see these bytes, so that a result may be written in their place.
  bool reusable() const {
    return storage_ != nullptr && storage_->references_ == 1 && storage_->disposable();
  }

 private:
  void Swap(Payload& other) noexcept {
    std::swap(storage_, other.storage_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  Storage* storage_ = nullptr;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace banyan
