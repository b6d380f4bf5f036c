#include "net/wire/frame.h"

#include "absl/strings/str_cat.h"

namespace banyan::net {

absl::Status ProtocolError(std::string_view what) {
  return absl::DataLossError(absl::StrCat("protocol error: ", what));
}

absl::Status Validate(const FrameHeader& header) {
  if (header.magic != FrameHeader::kMagic) return ProtocolError("the peer is not Banyan");
  if (header.version != kProtocolVersion) {
    return absl::FailedPreconditionError(absl::StrCat("the peer speaks protocol version ",
                                                      header.version, " and this process version ",
                                                      kProtocolVersion));
  }
  const bool in_round = header.type != FrameType::kRequest && header.type != FrameType::kData;
  const bool goes_up = header.type == FrameType::kUp || header.type == FrameType::kRequest;
  if (header.type > FrameType::kResume ||
      header.op > (in_round ? ChunkOp::kState : ChunkOp::kLastOnTree) ||
      header.reduction > (goes_up ? Reduction::kXor : Reduction::kNone) ||
      static_cast<uint8_t>(header.element_type) >= kernels::kElementTypes ||
      static_cast<uint8_t>(header.codec) >= kernels::kCodecs) {
    return ProtocolError("a frame of an unknown kind");
  }
  if (!kernels::IsComputable(header.element_type) &&
      ((header.reduction != Reduction::kNone && in_round) || header.reduction == Reduction::kMean ||
       header.codec != kernels::Codec::kDense)) {
    return ProtocolError("a chunk's type can only be copied");
  }
  if (header.reduction >= Reduction::kAnd && kernels::IsFloating(header.element_type))
    return ProtocolError("a chunk's type has no bitwise reduction");
  if (header.payload_bytes > kMaxPayloadBytes || header.rank_runs > kMaxWorkers / 2) {
    return ProtocolError("a frame above the size limit");
  }
  return absl::OkStatus();
}

}  // namespace banyan::net
