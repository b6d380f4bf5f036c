// A UdpNetwork makes UDP sockets for multicasts, with segmentation offload each way. They run on an
// event loop, which outlives them.
#pragma once

#include <vector>

#include "net/io/event_loop.h"
#include "net/multicast/datagrams.h"

namespace banyan::net {

class UdpNetwork final : public DatagramNetwork {
 public:
  explicit UdpNetwork(EventLoop& loop) : loop_(loop) {}

  absl::StatusOr<std::unique_ptr<Inlet>> Join(uint16_t group, const std::string& parent_ip,
                                              std::function<void(std::string_view)> take) override;
  absl::StatusOr<std::unique_ptr<Outlet>> Open(uint16_t group, const std::string& own_ip,
                                               const std::string& child_ip) override;

 private:
  EventLoop& loop_;
  std::vector<char> scratch_;  // All inlets read into this buffer.
};

}  // namespace banyan::net
