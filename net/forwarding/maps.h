// What the BPF program and the relay share. It is C.
#pragma once

#include <linux/types.h>

// A PlanePort is a value in the map `ports`, by number. It is all zeros where there is no port.
struct PlanePort {
  __u32 interface;
  __u8 mac[6];      // NOLINT(modernize-avoid-c-arrays)
  __u8 padding[2];  // NOLINT(modernize-avoid-c-arrays)
};

// A PlaneAdmission is a key of the map `admitted`, whose value is the interface's port number.
struct PlaneAdmission {
  __u32 interface;
  __be32 sender;
};

// A PlaneOutcome is a key of the map `packets`. All but the first are drops.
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
