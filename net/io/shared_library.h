// A SharedLibrary is a library that a host may lack, loaded at run time. It is never unloaded.
#pragma once

#include <dlfcn.h>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace banyan::net {

class SharedLibrary {
 public:
  static absl::StatusOr<SharedLibrary> Open(const char* name) {
    void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) return absl::NotFoundError(dlerror());
    return SharedLibrary(handle, name);
  }

  template <typename Function>
  void Find(const char* symbol, Function*& function) {
    function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
    if (function == nullptr) {
      status_.Update(absl::NotFoundError(absl::StrCat(name_, " is too old to have ", symbol)));
    }
  }

  // Names the first symbol that was not found.
  const absl::Status& status() const { return status_; }

 private:
  SharedLibrary(void* handle, const char* name) : handle_(handle), name_(name) {}

  void* handle_;
  const char* name_;
  absl::Status status_;
};

}  // namespace banyan::net
