// A Descriptor is an open file that closes with its owner. WriteFile writes a whole file.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "base/status.h"

namespace banyan::net {

// Unlike absl::ErrnoToStatus, SystemError never blames the user's input for the kernel's EINVAL.
inline absl::Status SystemError(std::string_view what) {
  const absl::Status status = absl::ErrnoToStatus(errno, what);
  return absl::IsInvalidArgument(status) ? absl::InternalError(status.message()) : status;
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor() { Close(); }

  static absl::StatusOr<Descriptor> Open(const std::string& path, int flags = O_RDONLY) {
    const int number = open(path.c_str(), flags | O_CLOEXEC, 0600);
    if (number < 0) return SystemError("cannot open " + path);
    return Descriptor(number);
  }

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

  void Close() {
    if (number_ >= 0) close(std::exchange(number_, -1));
  }

  // Uses a single write call, as the files under /proc require.
  bool Write(std::string_view bytes) const {
    return std::cmp_equal(write(number_, bytes.data(), bytes.size()), bytes.size());
  }

 private:
  int number_;
};

inline absl::Status WriteFile(const std::string& path, std::string_view content) {
  BANYAN_ASSIGN_OR_RETURN(const Descriptor file,
                          Descriptor::Open(path, O_WRONLY | O_CREAT | O_TRUNC));
  return file.Write(content) ? absl::OkStatus() : SystemError("cannot write " + path);
}

}  // namespace banyan::net
