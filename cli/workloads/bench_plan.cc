#include "cli/workloads/bench_plan.h"

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"

namespace banyan::cli {

std::vector<Bucket> BenchPlan::Buckets() const {
  std::vector<Bucket> all;
  const uint64_t elements = bytes / kernels::ElementSize(type);
  for (uint64_t index = 0, offset = 0; index < buckets; ++index) {
    const uint64_t end = elements * (index + 1) / buckets * kernels::ElementSize(type);
    all.push_back({absl::StrCat("bench", index), offset, end - offset});
    offset = end;
  }
  return all;
}

std::vector<Tensor> BenchPlan::Tensors(BenchArray* resumed) const {
  std::vector<Tensor> tensors;
  for (const Bucket& bucket : Buckets()) {
    tensors.push_back(
        {.name = bucket.name,
         .shape = {static_cast<int64_t>(bucket.bytes / kernels::ElementSize(type))},
         .type = static_cast<DataType>(type),
         .gpu = device != nullptr ? std::optional(device->ordinal()) : std::nullopt,
         .resumed = resumed != nullptr ? std::optional(bucket.In(*resumed)) : std::nullopt});
  }
  return tensors;
}

absl::Status BenchPlan::Report(const BenchRound& round) const {
  report(round);
  if (round.verified) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("round ", round.number, " gave a wrong result"));
}

uint32_t ChecksumOf(std::span<const std::byte> bytes) {
  return static_cast<uint32_t>(
      absl::ComputeCrc32c({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
}

}  // namespace banyan::cli
