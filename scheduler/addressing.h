// Chooses how a parent reaches a child: by which transports, and at which addresses.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "net/control/job_options.h"
#include "net/wire/dial_target.h"
#include "proto/control.pb.h"
#include "scheduler/fabric/fabric.h"
#include "scheduler/peer.h"

namespace banyan::scheduler {

struct HopEnd {
  const proto::Registration& registration;
  std::string_view label;
  std::span<const WiredCard> cards;
};

inline HopEnd EndAt(const Peer& peer, std::string_view label) {
  return {peer.registration, label, peer.cards};
}

uint32_t EnginesOf(const proto::Registration& member);

// Never returns a loopback or container-bridge address for a dialer on another machine: another of
// the listener's addresses stands in, or the error says which flag is needed.
absl::StatusOr<std::string> HopHost(const proto::Registration& dialer,
                                    const proto::Registration& listener);

// Leaves `flows` at 1. TCP takes the cards on the routes that `fabric` has between the two.
absl::StatusOr<net::DialTarget> ChooseHop(const Fabric& fabric, const HopEnd& parent,
                                          const HopEnd& child, net::TransportChoice transport,
                                          uint32_t stripe = 0);

}  // namespace banyan::scheduler
