// These helpers wrap the library's blocking calls: they let other Python threads run, answer
// signals, and turn errors into exceptions.
#pragma once

#include <banyan/abi.h>
#include <nanobind/nanobind.h>

#include <memory>

namespace banyan::python {

using Handle = std::shared_ptr<banyan_handle>;

inline Handle Own(banyan_handle* handle) { return {handle, banyan_release}; }

void InstallInterruptCheck();

// A Blocking releases the GIL while it lives. A signal handler that raises ends any wait.
class Blocking {
 public:
  Blocking();
  Blocking(const Blocking&) = delete;
  Blocking& operator=(const Blocking&) = delete;
  ~Blocking();

 private:
  const bool was_checking_;
  nanobind::gil_scoped_release released_;
};

// Raises the handle's error, or that of a signal handler.
void Wait(const Handle& handle);

// Runs a call that may block before it returns its handle.
template <typename Call>
Handle Start(const Call& call) {
  Handle handle;
  {
    const Blocking blocking;
    handle = Own(call());
  }
  if (PyErr_Occurred() != nullptr) throw nanobind::python_error();
  return handle;
}

}  // namespace banyan::python
