// PortSettings configures a card as a switch's port, and undoes its changes when it is destroyed.
#pragma once

#include <string>

namespace banyan::net {

// A card drops multicast groups that its host has not joined, and a switch joins none. It also cuts
// a sender's batches into datagrams, which the kernel joins again for forwarding only when told to.
class PortSettings {
 public:
  explicit PortSettings(std::string interface);
  PortSettings(const PortSettings&) = delete;
  PortSettings& operator=(const PortSettings&) = delete;
  ~PortSettings();

 private:
  const std::string interface_;
  const bool opened_to_multicast_;
  const bool made_to_batch_;
};

}  // namespace banyan::net
