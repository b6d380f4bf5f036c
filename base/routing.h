// The values of --routing.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "base/text.h"

namespace banyan {

enum class Routing {
  kPathAware,  // Trees chosen for the links' load.
  kRandom,     // One tree through a uniformly chosen spine.
  kUnicast,    // The classic parameter server: a hop from the shard to every worker.
};

constexpr std::string_view RoutingName(Routing routing) {
  return routing == Routing::kPathAware ? "path-aware"
         : routing == Routing::kRandom  ? "random"
                                        : "unicast";
}

inline absl::StatusOr<Routing> ParseRouting(std::string_view text) {
  for (const Routing routing : {Routing::kPathAware, Routing::kRandom, Routing::kUnicast}) {
    if (text == RoutingName(routing)) return routing;
  }
  return Invalid("the routing ", Quoted(text), " is none of path-aware, random and unicast");
}

}  // namespace banyan
