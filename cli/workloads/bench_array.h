// A BenchArray is one of the benchmark's arrays. Its data is made and checked on the host, and with
// a GPU, Banyan is given a copy that lies there.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "banyan/types.h"
#include "base/status.h"
#include "gpu/device.h"

namespace banyan::cli {

class BenchArray {
 public:
  // `device` may be null.
  absl::Status Allocate(gpu::Device* device, size_t bytes) {
    host.resize(bytes);
    if (device == nullptr || bytes == 0) return absl::OkStatus();
    device_ = device;
    BANYAN_ASSIGN_OR_RETURN(on_gpu_, device->Allocate(bytes));
    return absl::OkStatus();
  }

  Buffer Part(size_t offset, size_t bytes) {
    return {(on_gpu_ ? on_gpu_.get() : host.data()) + offset, bytes};
  }

  absl::Status Publish() const {
    return on_gpu_ ? device_->Copy(host.data(), on_gpu_.get(), host.size()) : absl::OkStatus();
  }
  absl::Status Fetch() {
    return on_gpu_ ? device_->Copy(on_gpu_.get(), host.data(), host.size()) : absl::OkStatus();
  }

  std::vector<std::byte> host;

 private:
  gpu::Device* device_ = nullptr;
  gpu::Memory on_gpu_;
};

}  // namespace banyan::cli
