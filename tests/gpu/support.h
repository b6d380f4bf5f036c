// What the GPU's tests share. They run on a real GPU, or on the emulator.
#pragma once

#include <dlfcn.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "gpu/driver.h"
#include "gpu/stream.h"
#include "tests/gpu/emulator/machine.h"

namespace banyan::testing {

// Any thread may call it, unlike Catch2's assertions.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

// Skips the test where there is none, unless EXPECT_GPU is set.
inline gpu::Device& Gpu(int ordinal = 0) {
  const absl::StatusOr<gpu::Device*> device = gpu::Device::Open(ordinal);
  if (!device.ok() && (ordinal > 0 || std::getenv("EXPECT_GPU") == nullptr))
    SKIP(device.status().message());
  REQUIRE(device.status() == absl::OkStatus());
  return **device;
}

template <typename Function>
Function* FromDriver(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

// It is for what only the emulator can show, and skips the test on a real GPU.
inline emulator::Machine& Emulator() {
  Gpu();
  auto* get = FromDriver<emulator::Machine*()>("EmulatedMachine");
  if (get == nullptr) SKIP("it needs the emulator");
  return *get();
}

inline bool UnderSanitizer() { return std::getenv("UNDER_SANITIZER") != nullptr; }

// Bytes on a GPU, `shift` bytes off their alignment, and between guards that must stay as they are.
class GpuBytes {
 public:
  GpuBytes(gpu::Device& device, const std::string& content, size_t shift = 0)
      : device_(device),
        size_(content.size()),
        start_(kGuard + shift),
        memory_(device.Allocate(start_ + size_ + TailGuard()).value()) {
    const std::string all = std::string(start_, '#') + content + std::string(TailGuard(), '#');
    Must(device_.Copy(all.data(), memory_.get(), all.size()));
  }

  std::byte* data() const { return memory_.get() + start_; }
  size_t size() const { return size_; }

  void Write(const std::string& content) const {
    Must(device_.Copy(content.data(), data(), size_));
  }
  std::string Read() const {
    std::string all(start_ + size_ + TailGuard(), 0);
    Must(device_.Copy(memory_.get(), all.data(), all.size()));
    const bool guarded =
        all.starts_with(std::string(start_, '#')) && all.ends_with(std::string(TailGuard(), '#'));
    return guarded ? all.substr(start_, size_) : "a write outside the array";
  }

 private:
  static constexpr size_t kGuard = 256;
  // Under compute-sanitizer there is none, so that it sees reads past the end too.
  static size_t TailGuard() { return UnderSanitizer() ? 0 : kGuard; }

  gpu::Device& device_;
  size_t size_;
  size_t start_;
  gpu::Memory memory_;
};

}  // namespace banyan::testing
