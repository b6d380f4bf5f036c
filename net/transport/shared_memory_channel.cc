#include "net/transport/shared_memory_channel.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <asio/post.hpp>
#include <atomic>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "net/io/closed_at_fork.h"
#include "net/transport/shared_ring.h"

namespace banyan::net {
namespace {

using Socket = asio::local::stream_protocol::socket;

struct Way {
  SharedRing ring;
  SharedSlots shared;
};
// The first way leads from the dialer, and the second to it.
using Ways = std::array<Way, 2>;

constexpr size_t kMaxName = 100;

// Bells is a message of wake-up bytes, with room for one descriptor.
struct Bells {
  std::array<char, 64> bytes{};
  iovec vector{bytes.data(), bytes.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &vector,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = CMSG_LEN(sizeof(int))};
};

class SharedMemoryChannel final : public Channel,
                                  public std::enable_shared_from_this<SharedMemoryChannel> {
 public:
  SharedMemoryChannel(Socket socket, bool dialed, std::shared_ptr<Outbox> outbox)
      : socket_(std::move(socket)), dialed_(dialed), outbox_(std::move(outbox)) {}

  bool OfferRings() {
    ways_ = SharedMemory::Create("banyan-rings", sizeof(Ways));
    if (ways_ == nullptr || !Pass(ways_->descriptor())) return false;
    ways_->CloseDescriptor();
    return true;
  }

  absl::StatusOr<size_t> Move(Direction direction, std::span<iovec> vectors) override {
    // The end is checked first, because the peer's last bytes come before its end.
    const bool over =
        peer_gone_ || (ways_ != nullptr && direction == kRead && WayFor(kRead).ring.ended());
    const size_t moved = ways_ == nullptr ? 0 : WayFor(direction).ring.Move(direction, vectors);
    if (moved == 0) return over ? PeerClosed() : absl::StatusOr<size_t>(0);
    WakePeer(direction);
    return moved;
  }

  // Only a peer that has proved the token is sent frames, and so gets the outbox.
  std::optional<size_t> Lend(const memory::Payload& payload) override {
    SharedSlots& shared = WayFor(kWrite).shared;
    const std::optional<size_t> slot = outbox_->Lend(payload, shared);
    if (slot && !outbox_passed_) outbox_passed_ = Pass(outbox_->descriptor());
    if (outbox_passed_) return slot;
    shared.slots = 0;
    return std::nullopt;
  }

  absl::StatusOr<memory::Payload> Borrow(size_t slot) override {
    // The outbox was sent ahead of the frame. A wake-up that is taken with it must not be lost.
    while (inbox_ == nullptr && TakeBells()) WakeLater(kWrite);
    BANYAN_RETURN_IF_ERROR(lack_);
    memory::Payload payload = inbox_ == nullptr ? memory::Payload() : inbox_->Borrow(slot);
    if (payload.empty()) return ProtocolError("a chunk is not in its sender's outbox");
    return payload;
  }

  size_t Backlog() override { return WayFor(kWrite).ring.Ready(kRead); }

  void EndWrites() override {
    WayFor(kWrite).ring.End();
    WakePeer(kWrite);
  }

 private:
  Way& WayFor(Direction direction) const {
    return (*reinterpret_cast<Ways*>(ways_->data()))[(direction == kWrite) == dialed_ ? 0 : 1];
  }

  bool Pass(int descriptor) {
    Bells message;
    message.vector.iov_len = 1;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    *rights = {
        .cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    return sendmsg(socket_.native_handle(), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
  }

  // Returns whether anything had come.
  bool TakeBells() {
    Bells message;
    const ssize_t bytes =
        recvmsg(socket_.native_handle(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (bytes == 0 || (bytes < 0 && errno != EAGAIN && errno != EINTR)) peer_gone_ = true;
    if (bytes <= 0) return false;
    if ((message.header.msg_flags & MSG_CTRUNC) != 0) NoteLack("too many open files (ulimit -n)");
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
        rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
      Adopt(descriptor);
    }
    if (ways_ == nullptr) peer_gone_ = true;
    return true;
  }

  void Adopt(int descriptor) {
    if (ways_ == nullptr) {
      ways_ = SharedMemory::Adopt(descriptor, sizeof(Ways), true);
    } else if (auto outbox = SharedMemory::Adopt(descriptor, SharedSlots::kOutboxBytes, false)) {
      inbox_ = std::make_shared<Inbox>(std::move(outbox),
                                       std::shared_ptr<SharedSlots>(ways_, &WayFor(kRead).shared));
    } else {
      NoteLack("it cannot be mapped, as under a limit on address space (ulimit -v)");
    }
  }

  void NoteLack(std::string_view cause) {
    lack_ = absl::ResourceExhaustedError(absl::StrCat("cannot take a peer's shared memory: ", cause,
                                                      "; raise the limit, or use --transport tcp"));
  }

  // This end has moved bytes in `direction`, which the ring's other end may be waiting for.
  void WakePeer(Direction direction) {
    if (!WayFor(direction).ring.TakeSleeper(direction == kRead ? kWrite : kRead)) return;
    const char bell = 0;
    send(socket_.native_handle(), &bell, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  void WakeLater(Direction direction) {
    asio::post(socket_.get_executor(),
               [self = shared_from_this(), direction] { self->Wake(direction); });
  }

  void Watch(Direction direction) override {
    bool ready = peer_gone_;
    if (ways_ != nullptr) {
      SharedRing& ring = WayFor(direction).ring;
      ring.AskToBeWoken(direction);
      ready = ready || ring.Ready(direction) > 0 || (direction == kRead && ring.ended());
    }
    if (ready) return WakeLater(direction);
    if (std::exchange(listening_, true)) return;
    socket_.async_wait(Socket::wait_read, [self = shared_from_this()](const auto&) {
      self->listening_ = false;
      if (!self->socket_.is_open()) return;
      self->TakeBells();
      self->Wake(kRead);
      self->Wake(kWrite);
    });
  }

  void Release() override {
    asio::error_code ignored;
    in_children_.reset();
    socket_.close(ignored);
    if (ways_ != nullptr) outbox_->Forget(WayFor(kWrite).shared);
    ways_ = nullptr;
    inbox_ = nullptr;
    outbox_ = nullptr;
  }

  Socket socket_;
  std::optional<ClosedAtFork> in_children_{socket_.native_handle()};
  const bool dialed_;
  std::shared_ptr<SharedMemory> ways_;
  std::shared_ptr<Outbox> outbox_;
  std::shared_ptr<Inbox> inbox_;
  absl::Status lack_;  // This says why there is no inbox.
  bool outbox_passed_ = false;
  bool listening_ = false;
  std::atomic<bool> peer_gone_ = false;
};

}  // namespace

asio::local::stream_protocol::endpoint LocalEndpoint(const std::string& name) {
  return {'\0' + name.substr(0, kMaxName)};
}

std::shared_ptr<Channel> DialSharedMemory(asio::io_context& io, const std::string& name,
                                          std::shared_ptr<Outbox> outbox) {
  const auto endpoint = LocalEndpoint(name);
  Socket socket(io);
  asio::error_code error;
  socket.open(endpoint.protocol(), error);
  if (!error) socket.native_non_blocking(true, error);
  // A Unix socket connects at once or not at all.
  if (error || connect(socket.native_handle(), endpoint.data(), endpoint.size()) != 0)
    return nullptr;
  auto channel = std::make_shared<SharedMemoryChannel>(std::move(socket), true, std::move(outbox));
  return channel->OfferRings() ? channel : nullptr;
}

std::shared_ptr<Channel> AdoptSharedMemory(Socket socket, std::shared_ptr<Outbox> outbox) {
  return std::make_shared<SharedMemoryChannel>(std::move(socket), false, std::move(outbox));
}

}  // namespace banyan::net
