#include "gpu/driver.h"

#include "base/status.h"
#include "net/io/shared_library.h"

namespace banyan::gpu {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";

Driver loaded;

absl::Status Load() {
  absl::StatusOr<net::SharedLibrary> library = net::SharedLibrary::Open(kLibrary);
  if (!library.ok()) return WithContext(library.status(), "there is no NVIDIA driver");
#define BANYAN_FIND_CUDA(name, ...) library->Find(#name, loaded.name);
  BANYAN_CUDA_FUNCTIONS(BANYAN_FIND_CUDA)
  if (library->status().ok()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(library->status().message(), "; install NVIDIA's driver 525 or later"));
}

}  // namespace

absl::Status LoadDriver() {
  static const absl::Status* const status = new absl::Status(Load());
  return *status;
}

bool DriverIsInProcess() { return dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD) != nullptr; }

const Driver& driver() { return loaded; }

absl::Status Check(std::string_view act, int result) {
  if (result == 0) return absl::OkStatus();
  const char* text = nullptr;
  loaded.cuGetErrorString(result, &text);
  return {result == kOutOfMemory ? absl::StatusCode::kResourceExhausted
                                 : absl::StatusCode::kUnavailable,
          absl::StrCat("CUDA cannot ", act, ": ", text != nullptr ? text : "unknown error")};
}

}  // namespace banyan::gpu
