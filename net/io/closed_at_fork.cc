#include "net/io/closed_at_fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <mutex>

#include "absl/container/flat_hash_set.h"

namespace banyan::net {
namespace {

std::mutex mutex;
absl::flat_hash_set<int>* descriptors = nullptr;

// The numbers stay taken, so that a destructor in the child cannot close some other file.
void ReplaceInChild() {
  const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (const int descriptor : *descriptors) dup3(nothing, descriptor, O_CLOEXEC);
  close(nothing);
  mutex.unlock();
}

}  // namespace

ClosedAtFork::ClosedAtFork(int descriptor) : descriptor_(descriptor) {
  static std::once_flag first;
  std::call_once(first, [] {
    descriptors = new absl::flat_hash_set<int>;
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, ReplaceInChild);
  });
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  const std::lock_guard lock(mutex);
  descriptors->insert(descriptor);
}

ClosedAtFork::~ClosedAtFork() {
  const std::lock_guard lock(mutex);
  descriptors->erase(descriptor_);
}

}  // namespace banyan::net
