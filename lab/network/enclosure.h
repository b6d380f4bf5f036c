// An enclosure is the user, mount, network and process namespaces around a lab. Whatever is made
// inside them ends with the process that made them, however that ends.
//
// A process cannot change its own process namespace, so both functions fork and succeed only in the
// copy. The original passes signals on, and exits with the copy's status. Call them before any
// thread starts.
#pragma once

#include <sys/types.h>

#include "absl/status/status.h"

namespace banyan::lab {

// The copy is root of new namespaces, with a /proc and a /dev/shm of its own.
absl::Status EnterNewEnclosure();

// `lab` is the process that called EnterNewEnclosure.
absl::Status JoinEnclosure(pid_t lab);

// Adds what a user can do about it to an error in making namespaces.
absl::Status WithNamespaceAdvice(const absl::Status& status);

}  // namespace banyan::lab
