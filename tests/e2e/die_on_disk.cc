// Preloaded into a server, kills it just before its Nth change to the disk, where N is DIE_AT. It
// counts once the file DIE_AFTER exists. A write is cut in half first.
#include <dlfcn.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace {

bool IsDue() {
  static std::atomic<int64_t> left = std::strtol(std::getenv("DIE_AT"), nullptr, 10);
  struct stat facts{};
  return stat(std::getenv("DIE_AFTER"), &facts) == 0 && --left == 0;
}

template <typename Result, typename... Arguments>
Result Call(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

template <typename... Arguments>
int Change(const char* name, Arguments... arguments) {
  if (IsDue()) raise(SIGKILL);
  return Call<int>(name, arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

ssize_t write(int file, const void* data, size_t size) {
  struct stat facts{};
  const bool due = file > 2 && fstat(file, &facts) == 0 && S_ISREG(facts.st_mode) && IsDue();
  const auto written = Call<ssize_t>("write", file, data, due ? size / 2 : size);
  if (due) raise(SIGKILL);
  return written;
}

int fsync(int file) { return Change("fsync", file); }
int rename(const char* from, const char* to) noexcept { return Change("rename", from, to); }
int unlinkat(int folder, const char* path, int flags) noexcept {
  return Change("unlinkat", folder, path, flags);
}
int renameat2(int a, const char* from, int b, const char* to, unsigned flags) noexcept {
  return Change("renameat2", a, from, b, to, flags);
}
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
