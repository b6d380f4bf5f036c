// An order of unequal hosts in which a model fits, where its large layers lie anywhere.
#pragma once

#include <span>
#include <vector>

#include "planning/partition/workload.h"

namespace banyan::partition {

// It takes each future stage's memory, and returns their indices in the order that holds the most
// layers with the smallest micro-batches. That is bin packing, so with many different sizes it may
// miss. It is empty where some host found no layer to hold.
std::vector<size_t> PackingOrder(const Workload& workload, std::span<const double> memory_bytes);

}  // namespace banyan::partition
