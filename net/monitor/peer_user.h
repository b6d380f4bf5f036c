// Which user is at the other end of a TCP connection within this host's network.
#pragma once

#include <sys/types.h>

#include <optional>

#include "net/io/address.h"

namespace banyan::net {

// Both hosts are ips. Returns nothing where no process here has that end, or Linux does not say.
std::optional<uid_t> UserOfPeer(const HostPort& peer, const HostPort& own);

}  // namespace banyan::net
