#include "net/wire/cluster_key.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <cstdlib>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace banyan {
namespace {

std::string Hmac(std::string_view key, std::string_view message) {
  std::string mac(SHA256_DIGEST_LENGTH, '\0');
  CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
             reinterpret_cast<const unsigned char*>(message.data()), message.size(),
             reinterpret_cast<unsigned char*>(mac.data()), nullptr) != nullptr);
  return mac;
}

}  // namespace

ClusterKey ClusterKey::FromEnvironment(std::shared_ptr<const TlsFiles> tls) {
  const char* token = std::getenv("BANYAN_TOKEN");
  // A token read from a file or a Kubernetes secret often ends in a newline.
  return ClusterKey(token == nullptr ? "" : absl::StripAsciiWhitespace(token), std::move(tls));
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

}  // namespace banyan
