// A Payload is a frame's bytes: a view that keeps its memory alive. Copies share the memory, so a
// chunk for eight children is held once. Payloads stay with the engine that made them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

namespace banyan::memory {

class GpuMemory;
class Storage;

// An Extent is all the memory that a payload is part of, for a transport that must register it.
struct Extent {
  enum class Owner {
    kPool,
    kMember,  // A member's large array lasts as long as its Storage.
    kCaller,  // A caller's memory outlasts its Storage, and may then be freed or lent again.
  };

  std::byte* data = nullptr;
  size_t size = 0;  // The size is 0 where the memory is not worth registering.
  Owner owner = Owner::kPool;
  const GpuMemory* gpu = nullptr;  // `gpu` is null for host memory.
  // `keeper` is set where the payload's own Storage is just a part of the memory.
  Storage* keeper = nullptr;
  bool permanent = false;  // These addresses keep their pages for as long as the process lives.
};

// Storage is what payloads refer to: a pool's buffer, a shard's array, or a caller's tensor.
class Storage {
 public:
  // An Attachment is what a transport keeps with the memory. It is destroyed with the Storage.
  struct Attachment {
    virtual ~Attachment() = default;
  };

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

 protected:
  Storage() = default;
  ~Storage() = default;

 private:
  friend class Payload;

  // OnUnused is called when the last payload has been destroyed.
  virtual void OnUnused() = 0;
  // Returns whether a sole holder may write over the bytes.
  virtual bool disposable() const = 0;
  virtual Extent extent() { return {}; }

  std::unique_ptr<Attachment> attachment_;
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

  // Returns whether nobody else can see these bytes, so that a result may overwrite them.
  bool reusable() const {
    return storage_ != nullptr && storage_->references_ == 1 && storage_->disposable();
  }

  Extent extent() const { return storage_ != nullptr ? storage_->extent() : Extent(); }
  // The payload's extent must not be empty.
  std::unique_ptr<Storage::Attachment>& attachment() const {
    Storage* keeper = extent().keeper;
    return (keeper != nullptr ? keeper : storage_)->attachment_;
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

}  // namespace banyan::memory
