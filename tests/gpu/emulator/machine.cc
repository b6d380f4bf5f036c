#include "tests/gpu/emulator/machine.h"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <random>
#include <thread>

namespace banyan::emulator {
namespace {

std::byte* Map(size_t bytes, int protection) {
  return static_cast<std::byte*>(
      mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

}  // namespace

Stream::Stream(int gpu_number) : gpu(gpu_number) {
  std::thread([this] { Run(); }).detach();
}

void Stream::Add(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  work_.push_back(std::move(work));
  changed_.notify_one();
}

void Stream::Synchronize() {
  const auto done = std::make_shared<std::promise<void>>();
  Add([done] { done->set_value(); });
  done->get_future().wait();
}

void Stream::Run() {
  static std::atomic<uint32_t> streams = 0;
  std::minstd_rand random(++streams);
  for (std::unique_lock lock(mutex_);; lock.lock()) {
    changed_.wait(lock, [&] { return !work_.empty(); });
    const std::function<void()> work = std::move(work_.front());
    work_.pop_front();
    lock.unlock();
    if (random() % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 1000));
    work();
  }
}

Machine& Machine::Get() {
  static auto* const machine = new Machine;
  return *machine;
}

std::byte* Machine::Allocate(int gpu, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (gpu != kPinned && used_[gpu] + bytes > capacity) return nullptr;
  used_[gpu] += bytes;
  std::byte* real = Map(bytes, PROT_READ | PROT_WRITE);
  std::memset(real, 0xa5, std::min<size_t>(bytes, 1 << 20));
  const bool visible = gpu == kPinned || std::getenv("EMULATED_GPU_VISIBLE") != nullptr;
  std::byte* address = visible ? real : Map(bytes, PROT_NONE);
  allocations_[address] = {gpu, bytes, real, allocated_++};
  return address;
}

void Machine::Free(const void* address) {
  const std::lock_guard lock(mutex_);
  const auto freed = allocations_.extract(static_cast<const std::byte*>(address));
  const Allocation& allocation = freed.mapped();
  used_[allocation.gpu] -= allocation.bytes;
  munmap(allocation.real, allocation.bytes);
  if (address != allocation.real) munmap(const_cast<void*>(address), allocation.bytes);
}

std::optional<Allocation> Machine::Find(const void* address, size_t* offset) {
  const auto* byte = static_cast<const std::byte*>(address);
  const std::lock_guard lock(mutex_);
  auto found = allocations_.upper_bound(byte);
  if (found == allocations_.begin()) return std::nullopt;
  --found;
  if (byte >= found->first + found->second.bytes) return std::nullopt;
  if (offset != nullptr) *offset = byte - found->first;
  return found->second;
}

std::byte* Machine::Reach(int gpu, const void* address, size_t bytes, bool pageable) {
  size_t offset = 0;
  const std::optional<Allocation> found = Find(address, &offset);
  if (!found && (pageable || address == nullptr))
    return static_cast<std::byte*>(const_cast<void*>(address));
  if (!found || (found->gpu != gpu && found->gpu != kPinned) || offset + bytes > found->bytes) {
    std::fprintf(stderr, "emulated GPU %d cannot reach %zu bytes at %p\n", gpu, bytes, address);
    std::abort();
  }
  return found->real + offset;
}

}  // namespace banyan::emulator
