#include "net/transport/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

namespace banyan::net {

std::shared_ptr<SharedMemory> SharedMemory::Create(const char* name, size_t size) {
  // Going past this limit would raise SIGXFSZ.
  if (rlimit files{}; getrlimit(RLIMIT_FSIZE, &files) == 0 && files.rlim_cur < size) return nullptr;
  const int descriptor = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  std::shared_ptr<SharedMemory> memory(new SharedMemory(descriptor, size));
  const bool made = descriptor >= 0 && ftruncate(descriptor, static_cast<off_t>(size)) == 0 &&
                    fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK) == 0 && memory->Map(true);
  return made ? memory : nullptr;
}

std::shared_ptr<SharedMemory> SharedMemory::Adopt(int descriptor, size_t size, bool writable) {
  std::shared_ptr<SharedMemory> memory(new SharedMemory(descriptor, size));
  const int seals = fcntl(descriptor, F_GET_SEALS);
  struct stat file{};
  const bool mapped = seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(descriptor, &file) == 0 &&
                      std::cmp_equal(file.st_size, size) && memory->Map(writable);
  memory->CloseDescriptor();
  return mapped ? memory : nullptr;
}

SharedMemory::~SharedMemory() {
  CloseDescriptor();
  if (data_ != nullptr) munmap(data_, size_);
}

void SharedMemory::CloseDescriptor() {
  if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
}

bool SharedMemory::Map(bool writable) {
  void* start =
      mmap(nullptr, size_, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED) return false;
  // A data loader's child has no use for the mapping.
  madvise(start, size_, MADV_DONTFORK);
  data_ = static_cast<std::byte*>(start);
  return true;
}

}  // namespace banyan::net
