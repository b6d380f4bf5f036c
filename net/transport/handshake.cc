#include "net/transport/handshake.h"

#include "absl/strings/str_cat.h"

namespace banyan::net {
namespace {

constexpr size_t kProofBytes = 32;

ClusterKey::Use UseOf(bool dialer) {
  return dialer ? ClusterKey::Use::kDataDialer : ClusterKey::Use::kDataAcceptor;
}

}  // namespace

absl::Status Handshake::Expect(const FrameHeader& header) const {
  const bool hello = nonces_.empty();
  if (header.type == (hello ? FrameType::kHello : FrameType::kProof) && header.rank_runs == 0 &&
      header.payload_bytes == (hello ? ClusterKey::kNonceBytes : kProofBytes)) {
    return absl::OkStatus();
  }
  return ProtocolError("the peer skipped the handshake");
}

Frame Handshake::Hello() const { return {{.type = FrameType::kHello}, {}, pool_.Copy(own_nonce_)}; }

Frame Handshake::Proof() const {
  return {{.type = FrameType::kProof},
          {},
          pool_.Copy(key_.Sign(UseOf(side_ == Side::kDialer), nonces_))};
}

absl::StatusOr<std::optional<Frame>> Handshake::Answer(const Frame& frame) {
  const bool dialer = side_ == Side::kDialer;
  if (nonces_.empty()) {
    nonces_ = dialer ? absl::StrCat(own_nonce_, frame.payload.view())
                     : absl::StrCat(frame.payload.view(), own_nonce_);
    return dialer ? Proof() : Hello();
  }
  if (!key_.Verify(UseOf(!dialer), nonces_, frame.payload.view())) {
    return absl::PermissionDeniedError("the peer does not hold this cluster's BANYAN_TOKEN");
  }
  done_ = true;
  return dialer ? std::nullopt : std::optional(Proof());
}

}  // namespace banyan::net
