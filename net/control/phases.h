// The phases of a round at a worker, in their order.
#pragma once

#include <array>
#include <string_view>

#include "proto/control.pb.h"

namespace banyan::net {

struct Phase {
  std::string_view name;
  double (proto::Phases::*get)() const;
  void (proto::Phases::*set)(double);
};

inline constexpr auto kPhases = std::to_array<Phase>({
    {"compute", &proto::Phases::compute, &proto::Phases::set_compute},
    {"reserve", &proto::Phases::reserve, &proto::Phases::set_reserve},
    {"overlap", &proto::Phases::overlap, &proto::Phases::set_overlap},
    {"wait", &proto::Phases::wait, &proto::Phases::set_wait},
    {"transfer", &proto::Phases::transfer, &proto::Phases::set_transfer},
});

}  // namespace banyan::net
