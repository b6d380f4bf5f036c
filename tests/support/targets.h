// Tests of kernels on each of Highway's targets.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "hwy/targets.h"

namespace banyan {

// Runs the rest of the test once for each instruction set that this processor has.
inline void OnEveryTarget() {
  hwy::SetSupportedTargetsForTest(0);
  const int64_t target = GENERATE(from_range(hwy::SupportedAndGeneratedTargets()));
  UNSCOPED_INFO(hwy::TargetName(target));
  hwy::SetSupportedTargetsForTest(target);
  hwy::GetChosenTarget().Update(target);
}

}  // namespace banyan
