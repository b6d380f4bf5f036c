// A caller's tensor, lent to the library. Chunks are sent from it and received into it as slices of
// one Payload, so the call completes exactly when the last slice has been dropped, by whichever
// queue or connection held it longest.
#pragma once

#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "memory/payload.h"
#include "worker/protocol/call.h"

namespace banyan::worker {

class BorrowedTensor final : public memory::Storage {
 public:
  // `done` gets the value that `error` has by then. `enclosing` is held until after that.
  static memory::Payload Lend(void* data, size_t bytes, Completion done, const absl::Status& error,
                              memory::Payload enclosing = {},
                              const memory::GpuMemory* gpu = nullptr) {
    return {new BorrowedTensor(
                {static_cast<std::byte*>(data), bytes, memory::Extent::Owner::kCaller, gpu},
                std::move(done), error, std::move(enclosing)),
            data, bytes};
  }

 private:
  BorrowedTensor(memory::Extent tensor, Completion done, const absl::Status& error,
                 memory::Payload enclosing)
      : tensor_(tensor), done_(std::move(done)), error_(error), enclosing_(std::move(enclosing)) {}
  ~BorrowedTensor() = default;

  void OnUnused() override {
    done_(error_);
    delete this;
  }
  bool disposable() const override { return false; }
  memory::Extent extent() override { return tensor_; }

  const memory::Extent tensor_;
  Completion done_;
  const absl::Status& error_;
  memory::Payload enclosing_;
};

}  // namespace banyan::worker
