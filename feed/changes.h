// The difference between two runs of bytes, in units of two, whatever they stand for. It is the
// run's size in 32 bits, its last byte if that is odd, and then for each unit that differs, how
// many were skipped before it as a varint, and its new value. A tensor's kChanges would refuse
// bytes that spell a NaN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace banyan::feed {

class ChangeFinder {
 public:
  // It gives nothing where that is no shorter than `after`. It is valid until the next call.
  std::optional<std::span<const std::byte>> Find(std::span<const std::byte> before,
                                                 std::span<const std::byte> after);

 private:
  std::vector<uint32_t> units_;
  std::vector<std::byte> changes_;
};

// The size of the run, which is at most a chunk's.
absl::StatusOr<uint32_t> ChangedSize(std::span<const std::byte> changes);
absl::Status ApplyChanges(std::span<const std::byte> changes, std::span<std::byte> run);

}  // namespace banyan::feed
