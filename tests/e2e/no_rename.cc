// Preloaded into a server, refuses every rename as Mountpoint for S3 does.
#include <cerrno>

// NOLINTNEXTLINE(readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)
extern "C" int rename(const char* /*from*/, const char* /*to*/) noexcept {
  errno = ENOSYS;
  return -1;
}
