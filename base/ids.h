// Identifiers that cross folders.
#pragma once

#include <cstdint>

namespace banyan {

// A worker's number within its job, from 0. Ranks are counted and used as indices, hence no enum.
using Rank = uint32_t;

// One attempt of one job. The scheduler never reuses a value.
enum class JobId : uint64_t {};

// One process's registration with the scheduler.
enum class MemberId : uint64_t {};

}  // namespace banyan
