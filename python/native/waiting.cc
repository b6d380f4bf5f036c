#include "python/native/waiting.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <utility>

namespace banyan::python {
namespace {

namespace nb = nanobind;

// Python runs signal handlers on its main thread alone.
thread_local bool checks_signals = false;

int Interrupted() {
  if (!checks_signals) return 0;
  const nb::gil_scoped_acquire held;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0 ? 1 : 0;
}

}  // namespace

void InstallInterruptCheck() { banyan_set_interrupt_check(Interrupted); }

Blocking::Blocking()
    : was_checking_(std::exchange(checks_signals, syscall(SYS_gettid) == getpid())) {}

Blocking::~Blocking() { checks_signals = was_checking_; }

void Wait(const Handle& handle) {
  const char* message = nullptr;
  int code = 0;
  if (banyan_done(handle.get()) != 0) {
    code = banyan_wait(handle.get(), &message);
  } else {
    const Blocking blocking;
    code = banyan_wait(handle.get(), &message);
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (code == 0) return;
  nb::module_::import_("banyan._errors")
      .attr("raise_for")(code, nb::bytes(message, std::strlen(message)));
}

}  // namespace banyan::python
