// A checksum that is long enough to stand for its bytes: two runs that differ by accident have the
// same one about once in 2^52 times at worst, for runs of up to 64 KiB. Any thread may call it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace banyan::model {

uint64_t Checksum(std::span<const std::byte> bytes);

}  // namespace banyan::model
