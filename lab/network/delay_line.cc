#include "lab/network/delay_line.h"

#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <chrono>
#include <deque>
#include <string>

#include "base/units.h"
#include "lab/network/names.h"
#include "lab/network/wiring.h"
#include "net/io/descriptor.h"

namespace banyan::lab {
namespace {

using Clock = std::chrono::steady_clock;

// Packets beyond this many bytes are dropped, as by a full queue.
constexpr size_t kMaxHeldBytes = 256 * kMiB;
// A batch of 64 KiB fits in this many bytes with its headers.
constexpr size_t kMaxPacketBytes = 65 * kKiB;
constexpr int kMaxReadsInRow = 16;

absl::StatusOr<net::Descriptor> OpenTap(const std::string& name) {
  BANYAN_ASSIGN_OR_RETURN(net::Descriptor tap,
                          net::Descriptor::Open("/dev/net/tun", O_RDWR | O_NONBLOCK));
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  // With this header and these offloads, the kernel's batches of segments pass whole.
  request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  if (ioctl(tap.get(), TUNSETIFF, &request) != 0 ||
      ioctl(tap.get(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) != 0) {
    return net::SystemError("cannot make a TAP device");
  }
  return tap;
}

// Returns once the device has been deleted.
void HoldPackets(const net::Descriptor& tap, Clock::duration delay) {
  std::deque<std::pair<Clock::time_point, std::string>> held;
  size_t held_bytes = 0;
  std::string buffer(kMaxPacketBytes, '\0');
  while (true) {
    const Clock::duration left = held.empty() ? delay : held.front().first - Clock::now();
    const timespec wait = absl::ToTimespec(absl::FromChrono(std::max(left, Clock::duration())));
    pollfd readable{.fd = tap.get(), .events = POLLIN};
    ppoll(&readable, 1, held.empty() ? nullptr : &wait, nullptr);
    for (int reads = 0; reads < kMaxReadsInRow; ++reads) {
      const ssize_t bytes = read(tap.get(), buffer.data(), buffer.size());
      if (bytes < 0 && errno != EAGAIN) return;
      if (bytes < 0) break;
      if (held_bytes + bytes > kMaxHeldBytes) continue;
      held.emplace_back(Clock::now() + delay, buffer.substr(0, bytes));
      held_bytes += bytes;
    }
    for (; !held.empty() && held.front().first <= Clock::now(); held.pop_front()) {
      tap.Write(held.front().second);
      held_bytes -= held.front().second.size();
    }
  }
}

}  // namespace

absl::Status DelayArrivals(planning::LinkId link, absl::Duration delay, const Iproute& iproute) {
  const std::string name = DelayInterface(link);
  if (if_nametoindex(name.c_str()) != 0) {
    // There is no filter where the last try failed to add it.
    iproute.Tc(UndivertScript(link)).IgnoreError();
    BANYAN_RETURN_IF_ERROR(iproute.Ip(absl::StrCat("link delete ", name, "\n")));
  }
  if (delay == absl::ZeroDuration()) return absl::OkStatus();
  BANYAN_ASSIGN_OR_RETURN(const net::Descriptor tap, OpenTap(name));
  BANYAN_RETURN_IF_ERROR(iproute.Ip(TapScript(link)));
  const pid_t child = fork();
  if (child < 0) return net::SystemError("cannot start a delay line");
  if (child == 0) {
    // Whoever reads this command's output must see its end, and Ctrl-C must not cut the link.
    for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(standard);
    setsid();
    HoldPackets(tap, absl::ToChronoNanoseconds(delay));
    _exit(0);
  }
  return iproute.Tc(DivertScript(link));
}

}  // namespace banyan::lab
