#include "net/multicast/seal.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include <cstring>

#include "absl/log/check.h"
#include "net/wire/bytes.h"

namespace banyan::net {

Seal::Seal(const ClusterKey& key, std::string_view salt)
    : cipher_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free) {
  const std::string secret = key.Sign(ClusterKey::Use::kMulticast, salt);
  CHECK(EVP_EncryptInit_ex(cipher_.get(), EVP_aes_256_gcm(), nullptr,
                           reinterpret_cast<const unsigned char*>(secret.data()), nullptr) == 1);
  CHECK(TakeBytes(salt, id_));
}

SealedHeader Seal::Sign(uint64_t offset, const FrameHeader& header, std::string_view payload) {
  std::array<unsigned char, 12> nonce{};
  std::memcpy(nonce.data(), &offset, sizeof offset);
  SealedHeader sealed{header};
  EVP_CIPHER_CTX* cipher = cipher_.get();
  int written = 0;
  const auto cover = [&](const void* data, size_t size) {
    return size == 0 ||
           EVP_EncryptUpdate(cipher, nullptr, &written, static_cast<const unsigned char*>(data),
                             static_cast<int>(size)) == 1;
  };
  CHECK(EVP_EncryptInit_ex(cipher, nullptr, nullptr, nullptr, nonce.data()) == 1 &&
        cover(&header, sizeof header) && cover(payload.data(), payload.size()) &&
        EVP_EncryptFinal_ex(cipher, sealed.tag.data(), &written) == 1 &&
        EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, sizeof sealed.tag, sealed.tag.data()) ==
            1);
  return sealed;
}

bool Seal::Verify(uint64_t offset, const SealedHeader& sealed, std::string_view payload) {
  const SealedHeader expected = Sign(offset, sealed.header, payload);
  return CRYPTO_memcmp(expected.tag.data(), sealed.tag.data(), sizeof sealed.tag) == 0;
}

}  // namespace banyan::net
