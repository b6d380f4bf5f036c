// Returns a checksum that is long enough to stand for its bytes: two runs of up to 64 KiB that
// differ by accident get the same one about once in 2^52 times at worst. Any thread may call it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace banyan::model {

uint64_t Checksum(std::span<const std::byte> bytes);

}  // namespace banyan::model
