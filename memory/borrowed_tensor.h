// A BorrowedTensor is a caller's tensor, lent to the library. Chunks are sent from it and received
// into it as slices of one Payload, so the call completes exactly when the last slice has been
// dropped, by whichever queue or connection held it longest.
#pragma once

#include <cstddef>
#include <utility>

#include "absl/status/status.h"
#include "base/completion.h"
#include "memory/payload.h"

namespace banyan::memory {

class BorrowedTensor final : public Storage {
 public:
  // `done` gets the value that `error` has by then. `enclosing` is held until after that.
  static Payload Lend(void* data, size_t bytes, Completion done, const absl::Status& error,
                      Payload enclosing = {}, const GpuMemory* gpu = nullptr) {
    return {new BorrowedTensor({static_cast<std::byte*>(data), bytes, Extent::Owner::kCaller, gpu},
                               std::move(done), error, std::move(enclosing)),
            data, bytes};
  }
  static Payload Lend(const Extent& tensor, Completion done, const absl::Status& error) {
    return {new BorrowedTensor(tensor, std::move(done), error, {}), tensor.data, tensor.size};
  }

 private:
  BorrowedTensor(Extent tensor, Completion done, const absl::Status& error, Payload enclosing)
      : tensor_(tensor), done_(std::move(done)), error_(error), enclosing_(std::move(enclosing)) {}
  ~BorrowedTensor() = default;

  void OnUnused() override {
    done_(error_);
    delete this;
  }
  bool disposable() const override { return false; }
  Extent extent() override { return tensor_; }

  const Extent tensor_;
  Completion done_;
  const absl::Status& error_;
  Payload enclosing_;
};

}  // namespace banyan::memory
