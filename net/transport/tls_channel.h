// Mutual TLS 1.3 over another channel.
#pragma once

#include <memory>

#include "net/transport/channel.h"
#include "net/transport/handshake.h"
#include "net/wire/tls_files.h"

namespace asio {
class io_context;  // NOLINT(readability-identifier-naming)
}

namespace banyan::net {

std::shared_ptr<Channel> WrapInTls(asio::io_context& io, std::shared_ptr<Channel> inner,
                                   const TlsFiles& tls, Handshake::Side side);

}  // namespace banyan::net
