// What the BPF program and the relay share. It is C.
#pragma once

#include <linux/types.h>

// The value of `ports`, by number. All zeros where there is no such port.
struct PlanePort {
  __u32 interface;
  __u8 mac[6];      // NOLINT(modernize-avoid-c-arrays)
  __u8 padding[2];  // NOLINT(modernize-avoid-c-arrays)
};

// The key of `admitted`, whose value is the interface's port number.
struct PlaneAdmission {
  __u32 interface;
  __be32 sender;
};

// The key of `packets`. All but the first are drops.
enum PlaneOutcome {  // NOLINT(performance-enum-size)
  kReplicated,
  kNotAdmitted,
  kMalformed,
  kOffRoute,
  kAbsentPort,
  kExpired,
  kPlaneOutcomes,
};

enum { kMaxAdmissions = 65536 };  // NOLINT(performance-enum-size)
