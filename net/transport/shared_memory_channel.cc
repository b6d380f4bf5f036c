#include "net/transport/shared_memory_channel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <asio/post.hpp>
#include <atomic>

#include "absl/cleanup/cleanup.h"
#include "net/transport/shared_ring.h"

namespace banyan {
namespace {

using Socket = asio::local::stream_protocol::socket;
// The dialer writes the first, and the acceptor the second.
using Rings = std::array<SharedRing, 2>;

constexpr size_t kLongestName = 100;

// One byte, with room for one descriptor.
struct DescriptorMessage {
  char byte = 0;
  iovec vector{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &vector,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = CMSG_LEN(sizeof(int))};
};

class SharedMemoryChannel final : public Channel,
                                  public std::enable_shared_from_this<SharedMemoryChannel> {
 public:
  SharedMemoryChannel(Socket socket, bool dialed) : socket_(std::move(socket)), dialed_(dialed) {
    fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
  }
  ~SharedMemoryChannel() override { Unmap(); }

  bool OfferMemory() {
    const int memory = memfd_create("banyan-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0) return false;
    const absl::Cleanup close_memory = [memory] { close(memory); };
    DescriptorMessage message;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    *rights = {
        .cmsg_len = CMSG_LEN(sizeof memory), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &memory, sizeof memory);
    return ftruncate(memory, sizeof(Rings)) == 0 &&
           fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) == 0 && Map(memory) &&
           sendmsg(socket_.native_handle(), &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
  }

  absl::StatusOr<size_t> Move(Direction direction, std::span<iovec> vectors) override {
    // Looked at first, because the peer's last bytes come before its end.
    const bool over =
        peer_gone_ || (rings_ != nullptr && direction == kRead && Ring(kRead).ended());
    const size_t moved = rings_ == nullptr ? 0 : Ring(direction).Move(direction, vectors);
    if (moved == 0) return over ? PeerClosed() : absl::StatusOr<size_t>(0);
    WakePeer(direction);
    return moved;
  }

  size_t Backlog() override { return rings_ == nullptr ? 0 : Ring(kWrite).Ready(kRead); }

  void EndWrites() override {
    if (rings_ == nullptr) return;
    Ring(kWrite).End();
    WakePeer(kWrite);
  }

 private:
  SharedRing& Ring(Direction direction) {
    return (*rings_)[(direction == kWrite) == dialed_ ? 0 : 1];
  }

  bool Map(int memory) {
    void* start = mmap(nullptr, sizeof(Rings), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (start == MAP_FAILED) return false;
    madvise(start, sizeof(Rings), MADV_DONTFORK);
    rings_ = static_cast<Rings*>(start);
    return true;
  }

  void Unmap() {
    if (rings_ != nullptr) munmap(std::exchange(rings_, nullptr), sizeof(Rings));
  }

  // Memory that its sender could still shrink would let it crash this process.
  bool AcceptMemory(const msghdr& message) {
    const cmsghdr* rights = CMSG_FIRSTHDR(&message);
    if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return false;
    int memory = -1;
    std::memcpy(&memory, CMSG_DATA(rights), sizeof memory);
    const absl::Cleanup close_memory = [memory] { close(memory); };
    const int seals = fcntl(memory, F_GET_SEALS);
    struct stat file{};
    return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(memory, &file) == 0 &&
           file.st_size == sizeof(Rings) && Map(memory);
  }

  // This end has moved bytes in `direction`, which the ring's other end may be waiting for.
  void WakePeer(Direction direction) {
    if (!Ring(direction).TakeSleeper(direction == kRead ? kWrite : kRead)) return;
    const char bell = 0;
    send(socket_.native_handle(), &bell, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  void Watch(Direction direction) override {
    bool ready = peer_gone_;
    if (rings_ != nullptr) {
      SharedRing& ring = Ring(direction);
      ring.AskToBeWoken(direction);
      ready = ready || ring.Ready(direction) > 0 || (direction == kRead && ring.ended());
    }
    if (ready) {
      asio::post(socket_.get_executor(),
                 [self = shared_from_this(), direction] { self->Wake(direction); });
    } else if (!std::exchange(listening_, true)) {
      socket_.async_wait(Socket::wait_read,
                         [self = shared_from_this()](const auto&) { self->OnBell(); });
    }
  }

  void OnBell() {
    listening_ = false;
    if (!socket_.is_open()) return;
    DescriptorMessage message;
    std::array<char, 64> bells;
    const ssize_t bytes =
        rings_ != nullptr
            ? recv(socket_.native_handle(), bells.data(), bells.size(), MSG_DONTWAIT)
            : recvmsg(socket_.native_handle(), &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (bytes == 0 || (bytes < 0 && errno != EAGAIN && errno != EINTR) ||
        (bytes > 0 && rings_ == nullptr && !AcceptMemory(message.header))) {
      peer_gone_ = true;
    }
    Wake(kRead);
    Wake(kWrite);
  }

  void Release() override {
    asio::error_code ignored;
    socket_.close(ignored);
    Unmap();
  }

  Socket socket_;
  const bool dialed_;
  Rings* rings_ = nullptr;
  bool listening_ = false;
  std::atomic<bool> peer_gone_ = false;
};

}  // namespace

asio::local::stream_protocol::endpoint LocalEndpoint(const std::string& name) {
  return {'\0' + name.substr(0, kLongestName)};
}

std::shared_ptr<Channel> DialSharedMemory(asio::io_context& io, const std::string& name) {
  const auto endpoint = LocalEndpoint(name);
  Socket socket(io);
  asio::error_code error;
  socket.open(endpoint.protocol(), error);
  if (!error) socket.native_non_blocking(true, error);
  // A Unix socket connects at once or not at all.
  if (error || connect(socket.native_handle(), endpoint.data(), endpoint.size()) != 0)
    return nullptr;
  auto channel = std::make_shared<SharedMemoryChannel>(std::move(socket), true);
  return channel->OfferMemory() ? channel : nullptr;
}

std::shared_ptr<Channel> AdoptSharedMemory(Socket socket) {
  return std::make_shared<SharedMemoryChannel>(std::move(socket), false);
}

}  // namespace banyan
