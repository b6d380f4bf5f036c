// Queues is a reliable queue pair and its completion queue. Making and connecting one takes a
// card milliseconds, and a second where a RoCE neighbour does not answer, so any thread may do it.
#pragma once

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "net/rdma/card.h"

namespace banyan::net {

// A QueuesAddress is what a peer must know to connect to the queues. It travels as these bytes.
struct QueuesAddress {
  std::array<uint8_t, 16> gid{};
  uint32_t number = 0;
  uint32_t first_packet = 0;
  uint16_t lid = 0;  // The LID is 0 on Ethernet.
  uint8_t mtu = 0;
  uint8_t traffic_class = 0;
  uint32_t needs_gid = 0;  // The port's packets need a global header, even within its subnet.
};

struct Queues {
  // `owner` becomes the completion queue's context. The queues take nothing until Aim.
  static absl::StatusOr<Queues> Create(const Card& card, void* owner);

  absl::Status Aim(const Card& card, const QueuesAddress& peer, uint8_t traffic_class) const;
  // The card touches no memory for the queues after this.
  void Halt() const;

  Owned<ibv_cq> completions;
  Owned<ibv_qp> pair;
  uint32_t inline_bytes = 0;
  QueuesAddress address;
};

// Returns the address vector by which packets from `own` find `peer`.
ibv_ah_attr WayBetween(const ChosenPort& port, const QueuesAddress& own, const QueuesAddress& peer,
                       uint8_t traffic_class);

}  // namespace banyan::net
