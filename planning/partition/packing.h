// PackingOrder orders unequal hosts so that a model fits, wherever its large layers lie.
#pragma once

#include <span>
#include <vector>

#include "planning/partition/workload.h"

namespace banyan::partition {

// Takes each future stage's memory, and returns their indices in the order that holds the most
// layers with the smallest micro-batches. That is bin packing, so with many different sizes it may
// miss. The result is empty if some host found no layer to hold.
std::vector<size_t> PackingOrder(const Workload& workload, std::span<const double> memory_bytes);

}  // namespace banyan::partition
