// Linux as a forwarding plane: replicate.bpf.c on every port of this network namespace, for as long
// as the object lives.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "net/multicast/datagrams.h"

namespace banyan::net {

// Replaces a program that a killed relay has left. An error says what the machine lacks.
absl::StatusOr<std::unique_ptr<ForwardingPlane>> LoadKernelPlane();

// Removes such a program, where this process may. That of a running relay stays.
void RemoveStaleKernelPlane();

}  // namespace banyan::net
