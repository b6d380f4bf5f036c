// Proves knowledge of the cluster's token without sending it. Immutable; any thread may use it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "net/wire/tls_files.h"

namespace banyan {

class ClusterKey {
 public:
  // Each use has a key of its own, so that a signature made for one is worthless for another.
  enum class Use {
    kPlan,
    kControlClient,
    kControlScheduler,
    kDataDialer,
    kDataAcceptor,
    kViewer,
    kCast
  };

  static constexpr size_t kNonceBytes = 16;

  // With an empty token the protocol runs the same way, and keeps nobody out.
  explicit ClusterKey(std::string_view token, std::shared_ptr<const TlsFiles> tls = nullptr)
      : token_(token), tls_(std::move(tls)) {}
  // From BANYAN_TOKEN.
  static ClusterKey FromEnvironment(std::shared_ptr<const TlsFiles> tls = nullptr);

  bool secret() const { return !token_.empty(); }
  // Where set, the proofs and all else travel inside mutual TLS.
  const std::shared_ptr<const TlsFiles>& tls() const { return tls_; }

  // HMAC-SHA256.
  std::string Sign(Use use, std::string_view message) const;
  bool Verify(Use use, std::string_view message, std::string_view signature) const;

  // kNonceBytes from the system's generator.
  static std::string Nonce();

 private:
  std::string token_;
  std::shared_ptr<const TlsFiles> tls_;
};

}  // namespace banyan
