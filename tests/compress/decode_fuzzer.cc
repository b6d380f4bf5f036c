#include "tests/compress/decode_fuzzer.h"

#include <array>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "compress/feedback.h"
#include "kernels/search.h"

namespace banyan::compress {
namespace {

void Require(bool promise) {
  if (!promise) std::abort();
}

bool IsFinite(const Message& dense) {
  return std::isfinite(
      kernels::LargestMagnitude(dense.type(), dense.bytes().data(), dense.count()));
}

void Decode(const Message& message) {
  Encoder encoder;
  if (message.codec() != kernels::Codec::kChanges) {
    std::vector<std::byte> values(message.dense_bytes());
    encoder.Decode(message, values.data());
    Require(!kernels::IsLossy(message.codec()) ||
            IsFinite(Message::Dense(message.type(), values.data(), message.count())));
    const Message merged =
        encoder.Merge(std::to_array<Encoder::Part>({{message, 0.25F}, {message, 0.75F}}), 1);
    Require(merged.bytes().size() <= message.dense_bytes());
    Require(Message::Parse(merged.codec(), merged.type(), merged.bytes()).ok());
  }
  if (message.codec() != kernels::Codec::kZeroBlocks) {
    Estimate estimate(message.count());
    Require(estimate.Apply(0, message, encoder).ok());
    // No changes give the state as it is.
    const std::array<uint32_t, 2> nothing = {static_cast<uint32_t>(message.count()), 0};
    const auto no_changes =
        Message::Parse(kernels::Codec::kChanges, message.type(), std::as_bytes(std::span(nothing)));
    Require(IsFinite(estimate.Apply(0, no_changes.value(), encoder).value()));
  }
}

}  // namespace
}  // namespace banyan::compress

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 3) return 0;
  // A copy, which is aligned and ends where the message does.
  const auto all = std::as_bytes(std::span(data, size));
  const std::vector<std::byte> bytes(all.begin() + 2, all.end());
  const auto message = banyan::compress::Message::Parse(
      static_cast<banyan::kernels::Codec>(data[0]),
      static_cast<banyan::kernels::ElementType>(data[1] % banyan::kernels::kFloatTypes), bytes);
  if (message.ok()) banyan::compress::Decode(*message);
  return 0;
}
