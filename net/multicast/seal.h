// A Seal authenticates one multicast's frames with AES-256-GMAC. The key derives from the token and
// the multicast's salt, and a frame's offset is its nonce, so a frame is good in one place of one
// multicast.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "net/wire/cluster_key.h"
#include "net/wire/frame.h"

struct evp_cipher_ctx_st;  // NOLINT(readability-identifier-naming)

namespace banyan::net {

// A SealedHeader comes before each frame's payload in a multicast.
struct SealedHeader {
  FrameHeader header;
  std::array<unsigned char, 16> tag{};
};
static_assert(sizeof(SealedHeader) == 56);

class Seal {
 public:
  Seal(const ClusterKey& key, std::string_view salt);

  // The id names the multicast in its datagrams. Its low 16 bits are those of the group's address.
  uint32_t id() const { return id_; }
  uint16_t group() const { return static_cast<uint16_t>(id_); }

  SealedHeader Sign(uint64_t offset, const FrameHeader& header, std::string_view payload);
  bool Verify(uint64_t offset, const SealedHeader& sealed, std::string_view payload);

 private:
  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> cipher_;
  uint32_t id_ = 0;
};

}  // namespace banyan::net
