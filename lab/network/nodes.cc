#include "lab/network/nodes.h"

#include <sched.h>
#include <sys/mount.h>

#include <random>

#include "lab/network/names.h"
#include "net/io/descriptor.h"

namespace banyan::lab {
namespace {

constexpr const char* kOwnNamespace = "/proc/self/ns/net";

absl::Status Set(std::string_view setting, uint32_t value) {
  return net::WriteFile(absl::StrCat("/proc/sys/net/", setting), absl::StrCat(value));
}

// A new namespace inherits some of these settings from the machine.
absl::Status Configure(bool forwards) {
  BANYAN_RETURN_IF_ERROR(Set("ipv4/ip_forward", forwards ? 1 : 0));
  // A reply may come back on another link.
  BANYAN_RETURN_IF_ERROR(Set("ipv4/conf/all/rp_filter", 0));
  BANYAN_RETURN_IF_ERROR(Set("ipv4/conf/default/rp_filter", 0));
  // IPv6's announcements would show in the counters. A kernel may have no IPv6 at all.
  Set("ipv6/conf/default/disable_ipv6", 1).IgnoreError();

  // Both policies hash addresses and ports. The first reuses the sender's hash at every switch, so
  // one tier's choice decides the next's. The second takes a seed, from Linux 6.11 on.
  BANYAN_RETURN_IF_ERROR(Set("ipv4/fib_multipath_hash_policy", 1));
  constexpr uint32_t kAddressesProtocolAndPorts = 0x37;
  if (!Set("ipv4/fib_multipath_hash_seed", std::random_device()()).ok()) return absl::OkStatus();
  BANYAN_RETURN_IF_ERROR(Set("ipv4/fib_multipath_hash_fields", kAddressesProtocolAndPorts));
  return Set("ipv4/fib_multipath_hash_policy", 3);
}

absl::Status AndComeBack(const std::function<absl::Status()>& action) {
  BANYAN_ASSIGN_OR_RETURN(const net::Descriptor home, net::Descriptor::Open(kOwnNamespace));
  absl::Status status = action();
  if (setns(home.get(), CLONE_NEWNET) != 0) status.Update(net::SystemError("cannot leave a node"));
  return status;
}

}  // namespace

absl::Status CreateNodes(const planning::Topology& topology) {
  BANYAN_RETURN_IF_ERROR(Configure(/*forwards=*/true));
  for (planning::NodeId node = 0; node < topology.nodes().size(); ++node) {
    const auto create = [&] {
      const std::string file = NamespaceFile(node);
      BANYAN_RETURN_IF_ERROR(net::WriteFile(file, ""));
      if (unshare(CLONE_NEWNET) != 0 ||
          mount(kOwnNamespace, file.c_str(), nullptr, MS_BIND, nullptr) != 0) {
        return net::SystemError("cannot make a network namespace");
      }
      return Configure(topology.IsSwitch(node));
    };
    BANYAN_RETURN_IF_ERROR(AndComeBack(create));
  }
  return absl::OkStatus();
}

absl::Status InNode(planning::NodeId node, const std::function<absl::Status()>& action) {
  return AndComeBack([&] {
    BANYAN_ASSIGN_OR_RETURN(const net::Descriptor file, net::Descriptor::Open(NamespaceFile(node)));
    if (setns(file.get(), CLONE_NEWNET) != 0) return net::SystemError("cannot enter a node");
    return action();
  });
}

}  // namespace banyan::lab
