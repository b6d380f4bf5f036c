// These types hold the library's objects and handles for Python.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "python/native/waiting.h"

namespace banyan::python {

using Settings = std::vector<std::string>;

inline void* AsPointer(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A forked child has none of the library's threads, so whatever it waited for would never come.
class OwnProcess {
 public:
  bool is_this() const { return getpid() == id_; }
  void Require() const {
    if (is_this()) return;
    const nanobind::gil_scoped_acquire held;
    nanobind::module_::import_("banyan._errors").attr("raise_in_child")();
  }

 private:
  pid_t id_ = getpid();
};

// Opened owns one of the library's objects, which only the process that opened it uses and closes.
template <typename State>
class Opened {
 public:
  Opened(banyan_handle* (*open)(const char* const*, size_t, State**), void (*close)(State*),
         const Settings& settings)
      : Opened(
            [&](State** state) {
              std::vector<const char*> texts;
              texts.reserve(settings.size());
              for (const std::string& text : settings) texts.push_back(text.c_str());
              return open(texts.data(), texts.size(), state);
            },
            close) {}

  Opened(const std::function<banyan_handle*(State**)>& open, void (*close)(State*)) {
    State* state = nullptr;
    Wait(Start([&] { return open(&state); }));
    state_ = {state, [close, process = process_](State* opened) {
                if (process.is_this()) close(opened);
              }};
  }

  State* get() const {
    process_.Require();
    if (state_ == nullptr) throw std::runtime_error("it has been destroyed");
    return state_.get();
  }
  // No call may be under way.
  void Destroy() { state_.reset(); }
  // Unlike get, peek works in a forked child. It serves queries that need no library thread.
  const State* peek() const { return state_.get(); }
  bool usable() const { return process_.is_this() && state_ != nullptr; }

 private:
  OwnProcess process_;
  std::shared_ptr<State> state_;
};

struct Outcome {
  Handle handle;
  OwnProcess process;
};

}  // namespace banyan::python
