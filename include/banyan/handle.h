// The outcomes of calls. <banyan/worker.h> and <banyan/group.h> include this file.
#pragma once

#include <memory>

#include "banyan/abi.h"
#include "banyan/types.h"

namespace banyan {
inline namespace v1 {

// A Handle gives a call's outcome. Copies share it, and it may outlive its Worker or Group.
class Handle {
 public:
  // A default handle is already done, and OK.
  Handle() = default;

  // Blocks until the call has completed and its buffer is the caller's again.
  Status Wait() const {
    if (!state_) return {};
    const char* message = nullptr;
    const int code = banyan_wait(state_.get(), &message);
    return {static_cast<Status::Code>(code), message};
  }

  // Has the stream's later work wait for a Group's call on a GPU, and does not block. An error that
  // comes later shows in Wait, and the stream then finds NaNs. For any other call, it is Wait.
  Status Precede(void* cuda_stream) const {
    return state_ ? Handle(banyan_precede(state_.get(), cuda_stream)).Wait() : Status();
  }

  bool Done() const { return !state_ || banyan_done(state_.get()) != 0; }

 private:
  friend class Group;
  friend class Worker;

  explicit Handle(banyan_handle* state) : state_(state, banyan_release) {}

  std::shared_ptr<banyan_handle> state_;
};

}  // namespace v1
}  // namespace banyan
