// TlsFiles holds what mutual TLS needs, as PEM text. Peers are trusted for a certificate that the
// authority has signed, whatever its name, since members are dialed by their addresses.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct ssl_ctx_st;

namespace banyan::net {

struct TlsFiles {
  // Reads the three paths, and checks that they fit together. Returns null where all are empty.
  static absl::StatusOr<std::shared_ptr<const TlsFiles>> Read(const std::string& authority,
                                                              const std::string& certificate,
                                                              const std::string& key);

  std::string authority;
  std::string certificate;
  std::string key;
  std::shared_ptr<ssl_ctx_st> context;  // Both ends of TCP hops use this context.
};

}  // namespace banyan::net
