// What multicasts need of their surroundings: sockets, and on a switch its forwarding plane. A
// member calls both from its own thread, and they outlive all that they have handed out.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace banyan::net {

// The IPv4 and UDP headers together take this many bytes.
inline constexpr size_t kPacketHeaderBytes = 28;

class DatagramNetwork {
 public:
  class Inlet {
   public:
    virtual ~Inlet() = default;
    virtual uint32_t mtu() const = 0;
    // Returns how many bytes of datagrams may wait in the socket without a loss.
    virtual uint64_t room() const = 0;
  };

  class Outlet {
   public:
    virtual ~Outlet() = default;
    virtual uint32_t mtu() const = 0;
    // Sends datagrams that lie end to end, and that all have `each` bytes but for the last. Returns
    // false, and sends none, where it has no room now. An error says that the machine goes on
    // refusing them.
    virtual absl::StatusOr<bool> Send(std::string_view datagrams, size_t each) = 0;
  };

  // One Send may be given at most this much.
  static constexpr size_t kMaxBytes = 65'507;
  static constexpr size_t kMaxDatagrams = 64;

  virtual ~DatagramNetwork() = default;

  // Takes the group's datagrams from the link that leads to `parent_ip`. `take` is never called
  // from within a method of these classes, and must not destroy the inlet.
  virtual absl::StatusOr<std::unique_ptr<Inlet>> Join(
      uint16_t group, const std::string& parent_ip, std::function<void(std::string_view)> take) = 0;
  // Sends on the link that leads to `child_ip`, or with none into this machine's forwarding plane.
  virtual absl::StatusOr<std::unique_ptr<Outlet>> Open(uint16_t group, const std::string& own_ip,
                                                       const std::string& child_ip) = 0;
};

class ForwardingPlane {
 public:
  struct Way {
    uint32_t port = 0;
    uint32_t mtu = 0;
  };
  struct State {
    std::vector<std::string> ports;  // The ports are indexed by number.
    uint64_t admissions = 0;
    // The packets are counted by outcome.
    std::vector<std::pair<std::string_view, uint64_t>> packets;
  };
  // An admission is in force until its last copy has gone.
  using Admission = std::shared_ptr<void>;

  virtual ~ForwardingPlane() = default;

  virtual uint16_t id() const = 0;
  virtual absl::StatusOr<Way> WayTo(const std::string& ip) = 0;
  virtual absl::StatusOr<Admission> Admit(uint32_t port, const std::string& sender_ip) = 0;
  virtual State state() const = 0;
};

// These counts are over all of a member's multicasts. Bytes are those of frames, without datagrams'
// headers.
struct MulticastUsage {
  uint64_t sent_bytes = 0;  // These bytes have gone for the first time.
  uint64_t unicast_repair_bytes = 0;
  uint64_t multicast_repair_bytes = 0;
  uint64_t slowdowns = 0;
  uint64_t received_bytes = 0;
  uint64_t rejected = 0;  // This many frames were forged or damaged on their way.
};

}  // namespace banyan::net
