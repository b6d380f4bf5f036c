#include "net/forwarding/port_settings.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "net/io/descriptor.h"

namespace banyan::net {
namespace {

bool Control(const std::string& interface, uint32_t command, ifreq& request) {
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  const Descriptor any(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ioctl(any.get(), command, &request) >= 0;
}

// Returns whether the setting changed.
bool SetAllMulticast(const std::string& interface, bool on) {
  ifreq request{};
  if (!Control(interface, SIOCGIFFLAGS, request) || ((request.ifr_flags & IFF_ALLMULTI) != 0) == on)
    return false;
  request.ifr_flags ^= IFF_ALLMULTI;
  return Control(interface, SIOCSIFFLAGS, request);
}

// Each of ethtool's commands is a few words, and then an array that the kernel reads or fills.
bool Ethtool(const std::string& interface, std::vector<uint32_t>& words) {
  ifreq request{};
  request.ifr_data = reinterpret_cast<char*>(words.data());
  return Control(interface, SIOCETHTOOL, request);
}

// Returns whether the setting changed. Linux has the feature from 5.12 on.
bool SetBatching(const std::string& interface, bool on) {
  std::vector<uint32_t> sets = {ETHTOOL_GSSET_INFO, 0, 1U << ETH_SS_FEATURES, 0, 0};
  if (!Ethtool(interface, sets)) return false;
  const uint32_t count = sets.back();
  constexpr size_t kNameWords = ETH_GSTRING_LEN / sizeof(uint32_t);
  std::vector<uint32_t> names = {ETHTOOL_GSTRINGS, ETH_SS_FEATURES, count};
  names.resize(3 + count * kNameWords);
  const uint32_t blocks = (count + 31) / 32;
  // A block has what is available, requested, active and fixed.
  std::vector<uint32_t> state = {ETHTOOL_GFEATURES, blocks};
  state.resize(2 + size_t{4} * blocks);
  if (!Ethtool(interface, names) || !Ethtool(interface, state)) return false;
  for (size_t feature = 0; feature < count; ++feature) {
    const std::string_view name = reinterpret_cast<const char*>(&names[3 + feature * kNameWords]);
    if (name != "rx-udp-gro-forwarding") continue;
    const uint32_t bit = 1U << feature % 32;
    if (((state[2 + feature / 32 * 4 + 1] & bit) != 0) == on) return false;
    // A block has the features that are meant, and their values.
    std::vector<uint32_t> change = {ETHTOOL_SFEATURES, blocks};
    change.resize(2 + size_t{2} * blocks);
    change[2 + feature / 32 * 2] = bit;
    change[2 + feature / 32 * 2 + 1] = on ? bit : 0;
    return Ethtool(interface, change);
  }
  return false;
}

}  // namespace

PortSettings::PortSettings(std::string interface)
    : interface_(std::move(interface)),
      opened_to_multicast_(SetAllMulticast(interface_, true)),
      made_to_batch_(SetBatching(interface_, true)) {}

PortSettings::~PortSettings() {
  if (opened_to_multicast_) SetAllMulticast(interface_, false);
  if (made_to_batch_) SetBatching(interface_, false);
}

}  // namespace banyan::net
