// Calls into the library that block: they let other Python threads run, answer signals, and turn
// errors into exceptions.
#pragma once

#include <banyan/abi.h>
#include <nanobind/nanobind.h>

#include <memory>

namespace banyan::python {

using Handle = std::shared_ptr<banyan_handle>;

inline Handle Own(banyan_handle* handle) { return {handle, banyan_release}; }

void InstallInterruptCheck();

// While it lives, the GIL is released. A signal handler that raises ends the library's waits.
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

// It wraps a call that may block before it gives its handle.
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
