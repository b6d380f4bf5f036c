// The Channel between two processes on one node. The dialer makes the memory and passes it over a
// Unix socket, which then carries only wake-ups and each side's outbox, and shows when the peer has
// died. Neither the memory nor the socket has a file, so /dev/shm's size does not matter and a
// crash leaves nothing behind.
#pragma once

#include <asio/local/stream_protocol.hpp>
#include <memory>
#include <string>

#include "net/transport/channel.h"
#include "net/transport/outbox.h"

namespace banyan::net {

// Returns the name's place in Linux's abstract namespace of sockets.
asio::local::stream_protocol::endpoint LocalEndpoint(const std::string& name);

// Returns null where nothing in this network namespace listens under the name, or memory is short.
std::shared_ptr<Channel> DialSharedMemory(asio::io_context& io, const std::string& name,
                                          std::shared_ptr<Outbox> outbox);
std::shared_ptr<Channel> AdoptSharedMemory(asio::local::stream_protocol::socket socket,
                                           std::shared_ptr<Outbox> outbox);

}  // namespace banyan::net
