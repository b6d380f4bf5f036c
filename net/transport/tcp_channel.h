// The Channel over a TCP socket.
#pragma once

#include <asio/ip/tcp.hpp>
#include <memory>
#include <string>

#include "net/transport/channel.h"

namespace banyan::net {

std::shared_ptr<Channel> DialTcp(asio::io_context& io, const std::string& address, uint32_t engine);
std::shared_ptr<Channel> AdoptTcp(asio::ip::tcp::socket socket);

}  // namespace banyan::net
