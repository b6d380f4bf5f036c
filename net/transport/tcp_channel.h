// The Channel over a TCP socket.
#pragma once

#include <asio/ip/tcp.hpp>
#include <memory>
#include <string>

#include "net/transport/channel.h"
#include "net/transport/lent_pages.h"

namespace banyan::net {

// BBR sets a timer for each packet, which nearly doubles the processor time of a byte, and a socket
// that has once had it goes on doing so. So where it is the system's default, sockets start with
// another algorithm, and only those that find their peer far away go back to it. Any other default
// is taken to be the site's choice. AvoidBbr takes a socket that listens or has yet to connect.
void AvoidBbr(int socket);

// The pipe outlives the channels' use. Without `from_ip`, the kernel chooses the source address.
std::shared_ptr<Channel> DialTcp(asio::io_context& io, PagePipe& pipe, const std::string& address,
                                 uint32_t engine, std::string from_ip = "");
std::shared_ptr<Channel> AdoptTcp(asio::ip::tcp::socket socket, PagePipe& pipe);

}  // namespace banyan::net
