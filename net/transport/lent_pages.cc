#include "net/transport/lent_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <utility>

#include "base/units.h"
#include "net/wire/frame.h"

namespace banyan::net {
namespace {

// Lending less than this costs more than copying it, in system calls and in the receiver's answer.
constexpr size_t kMinLent = 32 * kKiB;
// This is the most that Linux allows a pipe by default. A smaller pipe only takes more calls.
constexpr int kPipeBytes = kMiB;

}  // namespace

memory::Payload LentPages::Lend(const memory::Payload& payload) {
  // Memory with no extent may be another process's, which reuses it if this one dies.
  if (payload.size() < kMinLent || payload.extent().size == 0) return {};
  // A buffer that nothing else needs is in the cache, and is best copied and used again at once.
  if (payload.reusable()) return {};
  if (seal_ == nullptr) {
    // After a fork, a write to a private page would go to a copy, and leave the lent one intact.
    void* const page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) return {};
    seal_ = static_cast<std::byte*>(page);
    *seal_ = kIntactSeal;
  }
  unread_.Push(payload);
  return {nullptr, seal_, 1};
}

bool LentPages::OnTaken(size_t count) {
  if (count > unread_.size()) return false;
  for (; count > 0; --count) unread_.Pop();
  return true;
}

bool LentPages::Has(memory::Extent::Owner owner) const {
  for (size_t index = 0; index < unread_.size(); ++index) {
    if (unread_[index].extent().owner == owner) return true;
  }
  return false;
}

// NOLINTNEXTLINE(readability-make-member-function-const)
void LentPages::BreakSeal() {
  if (seal_ != nullptr) std::atomic_ref(*seal_).store(std::byte{0});
}

// The kernel keeps the page for as long as any socket refers to it.
memory::RingQueue<memory::Payload> LentPages::Revoke() {
  BreakSeal();
  if (seal_ != nullptr) munmap(std::exchange(seal_, nullptr), 1);
  return std::exchange(unread_, {});
}

void PagePipe::Open() {
  std::array<int, 2> ends{};
  absl::StatusOr<Descriptor> discard = Descriptor::Open("/dev/null", O_WRONLY);
  if (!discard.ok() || pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return;
  ends_.emplace(Descriptor(ends[0]), Descriptor(ends[1]), *std::move(discard));
  fcntl(ends[1], F_SETPIPE_SZ, kPipeBytes);
  // Unlike sendmsg, splice cannot be told not to raise SIGPIPE, which goes to this thread alone.
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
}

std::optional<ssize_t> PagePipe::Send(int socket, std::span<const iovec> vectors) {
  if (!ends_) Open();
  if (forbidden_ || !ends_) return std::nullopt;
  const auto& [out, in, discard] = *ends_;
  const ssize_t lent = vmsplice(in.get(), vectors.data(), vectors.size(), SPLICE_F_NONBLOCK);
  if (lent <= 0) {
    forbidden_ = errno != EFAULT;
    return std::nullopt;
  }
  const ssize_t sent = splice(out.get(), nullptr, socket, nullptr, lent, SPLICE_F_NONBLOCK);
  if (sent == lent) return sent;
  const int error = errno;
  const ssize_t left = lent - std::max<ssize_t>(sent, 0);
  // Pages that stayed in the pipe would go to the next socket.
  forbidden_ = splice(out.get(), nullptr, discard.get(), nullptr, left, 0) != left;
  errno = error;
  return sent;
}

}  // namespace banyan::net
