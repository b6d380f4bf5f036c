#include "model/checksum.h"

#include <openssl/evp.h>

#include <array>
#include <memory>

#include "absl/log/check.h"

namespace banyan::model {
namespace {

using Cipher = std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)>;

constexpr std::array<unsigned char, 16> kZeros{};

Cipher NewCipher() {
  Cipher cipher(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  CHECK(EVP_EncryptInit_ex(cipher.get(), EVP_aes_128_gcm(), nullptr, kZeros.data(), nullptr) == 1);
  return cipher;
}

}  // namespace

// The checksum is half of a GMAC under a key and a nonce of zeros, which processors compute faster
// than they read memory. Subscribers' folders keep checksums, so the method must not change.
uint64_t Checksum(std::span<const std::byte> bytes) {
  thread_local const Cipher kCipher = NewCipher();
  uint64_t tag = 0;
  int written = 0;
  CHECK(EVP_EncryptInit_ex(kCipher.get(), nullptr, nullptr, nullptr, kZeros.data()) == 1);
  CHECK(bytes.empty() || EVP_EncryptUpdate(kCipher.get(), nullptr, &written,
                                           reinterpret_cast<const unsigned char*>(bytes.data()),
                                           static_cast<int>(bytes.size())) == 1);
  CHECK(EVP_EncryptFinal_ex(kCipher.get(), nullptr, &written) == 1);
  CHECK(EVP_CIPHER_CTX_ctrl(kCipher.get(), EVP_CTRL_GCM_GET_TAG, sizeof tag, &tag) == 1);
  return tag;
}

}  // namespace banyan::model
