// A SharedMemory maps memory that has no file. Its descriptor can be passed to another process.
#pragma once

#include <cstddef>
#include <memory>

namespace banyan::net {

class SharedMemory {
 public:
  // The memory is zeroed, and taken page by page. Create and Adopt return null on failure.
  static std::shared_ptr<SharedMemory> Create(const char* name, size_t size);
  // Closes the descriptor. Refuses memory of another size, and memory that its maker could still
  // shrink, which would crash this process.
  static std::shared_ptr<SharedMemory> Adopt(int descriptor, size_t size, bool writable);

  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  std::byte* data() const { return data_; }
  // Memory that this process made has a descriptor until CloseDescriptor.
  int descriptor() const { return descriptor_; }
  void CloseDescriptor();

 private:
  SharedMemory(int descriptor, size_t size) : descriptor_(descriptor), size_(size) {}

  bool Map(bool writable);

  int descriptor_;
  size_t size_;
  std::byte* data_ = nullptr;
};

}  // namespace banyan::net
