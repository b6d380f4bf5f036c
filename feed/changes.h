// Changes encode the difference between two runs of bytes, in units of two bytes of any type. The
// last unit of a run of odd size has one byte. Each unit that differs is written as the count of
// units skipped before it, and then its new value. That gap is doubled, and takes one byte, or two
// if it is then made odd. A tensor's kChanges would not do: it refuses bytes that spell a NaN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "model/box.h"

namespace banyan::feed {

// Units lists positions of units within a band, in rising order.
using Units = std::vector<uint16_t>;

// Lists the units that differ in two bands of one size. It returns false where they are so many
// that sending the band as it is would be faster. `scratch` is kept from call to call.
[[nodiscard]] bool FindChanges(const std::byte* before, std::span<const std::byte> after,
                               std::vector<uint32_t>& scratch, Units& units);
// Takes units of `band`, and gives those of the packed bytes of `block`, which lies within it.
void ChangesWithin(const Units& of_band, const model::Box& band, const model::Box& block,
                   Units& of_block);

// WriteChanges needs at most this much room for each unit.
inline constexpr size_t kMaxChangeBytes = 4;
// Returns the end of what it has written.
uint8_t* WriteChanges(const Units& units, std::span<const std::byte> after, uint8_t* out);
// Returns false where the changes are cut short, or lie outside the run.
[[nodiscard]] bool ApplyChanges(std::span<const std::byte> changes, std::span<std::byte> run);

}  // namespace banyan::feed
