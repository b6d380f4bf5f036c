// A ClusterKey proves that a process has the token without sending it. Any thread may use it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "net/wire/tls_files.h"

namespace banyan::net {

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
    kMulticast
  };

  static constexpr size_t kNonceBytes = 16;
  static constexpr size_t kMinTokenBytes = 16;

  // With an empty token the protocol runs the same way, and keeps nobody out.
  explicit ClusterKey(std::string_view token, std::shared_ptr<const TlsFiles> tls = nullptr)
      : token_(token), tls_(std::move(tls)) {}
  // `given` is BANYAN_TOKEN. Without one it takes the user's own, or none if it is to be
  // `insecure`.
  static absl::StatusOr<ClusterKey> Choose(std::string_view given, bool insecure,
                                           std::shared_ptr<const TlsFiles> tls);

  bool open() const { return token_.empty(); }
  bool given() const { return !token_.empty() && !users_own_; }
  // Whether the token is strong enough to face the network.
  bool strong() const { return given() && token_.size() >= kMinTokenBytes; }
  // Where set, the proofs and all else travel inside mutual TLS.
  const std::shared_ptr<const TlsFiles>& tls() const { return tls_; }

  // Signs with HMAC-SHA256.
  std::string Sign(Use use, std::string_view message) const;
  bool Verify(Use use, std::string_view message, std::string_view signature) const;

  // Returns kNonceBytes from the system's generator.
  static std::string Nonce();

 private:
  std::string token_;
  bool users_own_ = false;
  std::shared_ptr<const TlsFiles> tls_;
};

// Computes X25519 of RFC 7748, on 32 bytes each. Returns nothing for a point of small order.
std::string X25519(std::string_view scalar, std::string_view point);

}  // namespace banyan::net
