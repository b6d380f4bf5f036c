#include "net/wire/cluster_key.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "net/wire/user_token.h"

namespace banyan::net {
namespace {

std::string Hmac(std::string_view key, std::string_view message) {
  std::string mac(SHA256_DIGEST_LENGTH, '\0');
  CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
             reinterpret_cast<const unsigned char*>(message.data()), message.size(),
             reinterpret_cast<unsigned char*>(mac.data()), nullptr) != nullptr);
  return mac;
}

}  // namespace

absl::StatusOr<ClusterKey> ClusterKey::Choose(std::string_view given, bool insecure,
                                              std::shared_ptr<const TlsFiles> tls) {
  // A token read from a file or a Kubernetes secret often ends in a newline.
  ClusterKey key(absl::StripAsciiWhitespace(given), std::move(tls));
  key.users_own_ = key.open() && !insecure;
  if (key.users_own_) {
    BANYAN_ASSIGN_OR_RETURN(key.token_, ReadUserToken());
  }
  return key;
}

std::string ClusterKey::Sign(Use use, std::string_view message) const {
  return Hmac(Hmac(absl::StrCat("banyan key ", static_cast<int>(use)), token_), message);
}

bool ClusterKey::Verify(Use use, std::string_view message, std::string_view signature) const {
  const std::string expected = Sign(use, message);
  return signature.size() == expected.size() &&
         CRYPTO_memcmp(signature.data(), expected.data(), expected.size()) == 0;
}

std::string ClusterKey::Nonce() {
  std::string nonce(kNonceBytes, '\0');
  CHECK_EQ(RAND_bytes(reinterpret_cast<unsigned char*>(nonce.data()), kNonceBytes), 1);
  return nonce;
}

std::string X25519(std::string_view scalar, std::string_view point) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<const unsigned char*>(text.data());
  };
  using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
  const Key own(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, bytes(scalar), scalar.size()),
      EVP_PKEY_free);
  const Key peer(EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, bytes(point), point.size()),
                 EVP_PKEY_free);
  if (!own || !peer) return "";
  const std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)> context(
      EVP_PKEY_CTX_new(own.get(), nullptr), EVP_PKEY_CTX_free);
  std::string shared(point.size(), '\0');
  size_t size = shared.size();
  const bool derived =
      context && EVP_PKEY_derive_init(context.get()) == 1 &&
      EVP_PKEY_derive_set_peer(context.get(), peer.get()) == 1 &&
      EVP_PKEY_derive(context.get(), reinterpret_cast<unsigned char*>(shared.data()), &size) == 1;
  return derived ? shared : "";
}

}  // namespace banyan::net
