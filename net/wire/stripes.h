// Stripes says how a job's rounds are divided among engines.
//
// A round's chunks are dealt to the job's stripes, and each tree of the plan is opened once for
// each stripe, at an equal part of its rate. A process runs stripe s on its engine s modulo the
// number of its engines, so processes need not have as many engines as each other. Stripe 0 is on
// every home engine, and alone carries control frames, rows and requests.
#pragma once

#include <cstddef>
#include <cstdint>

namespace banyan::net {

struct Stripes {
  uint32_t count = 1;

  // Returns the number of a planned tree's copy for one stripe.
  uint32_t Tree(uint32_t planned, uint32_t stripe) const { return planned * count + stripe; }
  uint32_t StripeOf(uint32_t tree) const { return tree % count; }
  size_t EngineOf(uint32_t tree, size_t engines) const { return StripeOf(tree) % engines; }

  bool operator==(const Stripes&) const = default;
};

}  // namespace banyan::net
