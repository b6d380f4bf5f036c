// Identifiers that cross folders.
#pragma once

#include <cstdint>

namespace banyan {

// A Rank is a worker's number in its job, from 0. It is no enum, since ranks are used as indices.
using Rank = uint32_t;

// A JobId names one attempt of one job. The scheduler never reuses a value.
enum class JobId : uint64_t {};

// A MemberId names one process's registration with the scheduler.
enum class MemberId : uint64_t {};

}  // namespace banyan
