#include "collective/call.h"

#include <algorithm>
#include <cstring>

#include "base/random.h"
#include "base/status.h"
#include "base/text.h"
#include "net/wire/collective.h"

namespace banyan::collective {
namespace {

// Up to this size, the delay of a second negotiation costs more than all ranks' copies do.
constexpr uint64_t kAlwaysSmall = 4 * kKiB;

template <typename Enum, size_t kCount>
std::string_view NameIn(const std::array<std::string_view, kCount>& names, Enum value) {
  return static_cast<size_t>(value) < kCount ? names[static_cast<size_t>(value)] : "unknown";
}

std::string_view KindName(Kind kind) {
  return NameIn(std::to_array<std::string_view>({"an all-reduce", "a broadcast", "an all-gather",
                                                 "a reduce-scatter", "a barrier"}),
                kind);
}

std::string_view ReductionName(net::Reduction reduction) {
  return NameIn(
      std::to_array<std::string_view>({"none", "mean", "sum", "minimum", "maximum", "product",
                                       "bitwise and", "bitwise or", "bitwise xor"}),
      reduction);
}

bool Overlap(const std::byte* a, uint64_t a_bytes, const std::byte* b, uint64_t b_bytes) {
  return a_bytes > 0 && b_bytes > 0 && std::less()(a, b + b_bytes) && std::less()(b, a + a_bytes);
}

absl::Status CheckReduction(const Signature& signature) {
  const net::Reduction reduction = signature.reduction;
  if (reduction == net::Reduction::kNone || reduction > net::Reduction::kXor)
    return Invalid("the reduction is unknown");
  if ((reduction >= net::Reduction::kAnd && kernels::IsFloating(signature.type)) ||
      (reduction == net::Reduction::kMean && signature.type == kernels::ElementType::kBool)) {
    return Invalid(kernels::ElementTypeName(signature.type), " has no ", ReductionName(reduction));
  }
  return absl::OkStatus();
}

// The library chooses the parts where the caller has none, and keeps them apart by cache lines.
std::vector<uint64_t> OwnBounds(uint64_t bytes, uint32_t ranks) {
  std::vector<uint64_t> bounds(ranks + 1, bytes);
  for (uint32_t place = 0; place < ranks; ++place) bounds[place] = bytes * place / ranks / 64 * 64;
  return bounds;
}

absl::Status Divide(const Arguments& arguments, uint32_t ranks, Call& call) {
  const uint64_t size = kernels::ElementSize(arguments.type);
  const uint64_t elements = call.signature.bytes / size;
  const std::span<const uint64_t> counts = arguments.counts;
  if (counts.empty() && elements % ranks != 0) {
    return Invalid(Counted(elements, "element"), " cannot be divided evenly among ",
                   Counted(ranks, "rank"));
  }
  if (!counts.empty() && counts.size() != ranks)
    return Invalid("there are ", Counted(counts.size(), "count"), " for ", Counted(ranks, "rank"));
  call.bounds = {0};
  for (uint32_t place = 0; place < ranks; ++place) {
    const uint64_t count = counts.empty() ? elements / ranks : counts[place];
    call.bounds.push_back(call.bounds.back() + std::min(count, elements + 1) * size);
  }
  if (call.bounds.back() != call.signature.bytes)
    return Invalid("the counts do not add up to the ", Counted(elements, "element"), " in all");
  if (std::ranges::adjacent_find(counts, std::not_equal_to()) == counts.end())
    return absl::OkStatus();
  for (const uint64_t count : counts)
    call.signature.parts = RandomBits(call.signature.parts, count);
  return absl::OkStatus();
}

// The smaller of an all-gather's or a reduce-scatter's two buffers has this rank's part.
absl::Status CheckOwnPart(const Arguments& arguments, Range own) {
  const bool gathers = arguments.kind == Kind::kAllGather;
  const std::span<const std::byte> part = gathers ? arguments.input : arguments.output;
  const std::span<const std::byte> whole = gathers ? arguments.output : arguments.input;
  const uint64_t size = kernels::ElementSize(arguments.type);
  if (part.size() != own.size()) {
    return Invalid("the ", gathers ? "input" : "output", " has ",
                   Counted(part.size() / size, "element"), ", and this rank's part has ",
                   own.size() / size);
  }
  if (Overlap(part.data(), part.size(), whole.data(), whole.size()) &&
      part.data() != whole.data() + own.first) {
    return Invalid("the input and the output may overlap only in this rank's own part");
  }
  return absl::OkStatus();
}

absl::Status CheckBuffer(std::span<const std::byte> buffer, kernels::ElementType type) {
  const size_t size = kernels::ElementSize(type);
  if (buffer.size() > kMaxVectorBytes)
    return Invalid("a buffer is larger than the limit of ", FormatSize(kMaxVectorBytes));
  if (buffer.data() == nullptr && !buffer.empty()) return Invalid("a buffer is null");
  if (buffer.size() % size != 0 || reinterpret_cast<uintptr_t>(buffer.data()) % size != 0) {
    return Invalid("a buffer's size and address must be multiples of ", size, " for ",
                   kernels::ElementTypeName(type));
  }
  return absl::OkStatus();
}

absl::StatusOr<Call> Admit(const Arguments& arguments, uint32_t place, uint32_t ranks) {
  if (arguments.kind == Kind::kBarrier) return Call{.bounds = OwnBounds(0, ranks)};
  if (arguments.kind > Kind::kBarrier ||
      static_cast<uint8_t>(arguments.type) >= kernels::kElementTypes) {
    return Invalid("the operation or the type is unknown");
  }
  BANYAN_RETURN_IF_ERROR(CheckBuffer(arguments.input, arguments.type));
  BANYAN_RETURN_IF_ERROR(CheckBuffer(arguments.output, arguments.type));
  const bool scatters = arguments.kind == Kind::kReduceScatter;
  const Range whole{0, scatters ? arguments.input.size() : arguments.output.size()};
  Call call{.signature = {.kind = arguments.kind, .type = arguments.type, .bytes = whole.end},
            .gives = whole,
            .gets = whole,
            .input = arguments.output.data(),
            .output = arguments.output.data()};
  Signature& signature = call.signature;
  (arguments.type_name.empty() ? kernels::ElementTypeName(arguments.type) : arguments.type_name)
      .copy(signature.type_name.data(), signature.type_name.size());
  if (signature.reduces()) {
    signature.reduction = arguments.reduction;
    BANYAN_RETURN_IF_ERROR(CheckReduction(signature));
  }
  if (arguments.kind == Kind::kBroadcast) {
    if (arguments.source < 0 || arguments.source >= ranks)
      return Invalid("the root ", arguments.source, " is none of the ", Counted(ranks, "rank"));
    signature.source = arguments.source;
    (signature.source == place ? call.gets : call.gives) = {};
  }
  if (!scatters && arguments.kind != Kind::kAllGather) {
    call.bounds = OwnBounds(whole.end, ranks);
    return call;
  }
  BANYAN_RETURN_IF_ERROR(Divide(arguments, ranks, call));
  BANYAN_RETURN_IF_ERROR(CheckOwnPart(arguments, call.Part(place)));
  (scatters ? call.gets : call.gives) = call.Part(place);
  call.input = arguments.input.data();
  return call;
}

}  // namespace

bool Signature::IsSmall(size_t ranks) const {
  return bytes <= kAlwaysSmall || bytes * ranks < net::kMaxNegotiationBytes;
}

std::string Signature::Describe() const {
  std::string text(KindName(kind));
  if (kind == Kind::kBarrier) return text;
  if (reduces()) absl::StrAppend(&text, " (", ReductionName(reduction), ")");
  const bool known = static_cast<uint8_t>(type) < kernels::kElementTypes;
  absl::StrAppend(&text, " of ", bytes / (known ? kernels::ElementSize(type) : 1), " ",
                  Printable({type_name.data(), strnlen(type_name.data(), type_name.size())}));
  if (kind == Kind::kBroadcast) absl::StrAppend(&text, " from the group's rank ", source);
  if (parts != 0) absl::StrAppend(&text, " in uneven parts (", absl::Hex(parts >> 40), ")");
  if (codec != kernels::Codec::kDense)
    absl::StrAppend(&text, " with compression (", static_cast<int>(codec), ")");
  return text;
}

absl::StatusOr<Call> Call::Check(const Arguments& arguments, uint32_t place, uint32_t ranks,
                                 kernels::Codec codec) {
  absl::StatusOr<Call> call = Admit(arguments, place, ranks);
  if (!call.ok()) return WithContext(call.status(), KindName(arguments.kind));
  Signature& signature = call->signature;
  if (signature.reduces() && signature.reduction <= net::Reduction::kSum &&
      kernels::IsComputable(signature.type) && signature.bytes >= net::kMaxNegotiationBytes) {
    signature.codec = codec;
  }
  return call;
}

bool Call::Conflicts(const Call& other) const {
  return Overlap(output, gets.size(), other.output, other.gets.size()) ||
         Overlap(output, gets.size(), other.input, other.gives.size()) ||
         Overlap(input, gives.size(), other.output, other.gets.size());
}

}  // namespace banyan::collective
