// What the kernel says about the two Soft-RoCE cards of the guest that these tests run in.
#pragma once

#include <sys/types.h>

#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/process.h"

namespace banyan::testing {

inline constexpr uint64_t kRocePacketBytes = 4096;

inline uint64_t CardCounter(const std::string& device, const std::string& name) {
  const std::string folder = "/sys/class/infiniband/" + device + "/ports/1/hw_counters/";
  // Otherwise the kernel gives a value up to 10 ms old.
  std::ofstream(folder + "lifespan") << 0;
  return std::stoull(ReadFile(folder + name));
}

inline uint64_t BothCards(const std::string& name) {
  return CardCounter("rxe0", name) + CardCounter("rxe1", name);
}

// How many objects of a kind, such as "qp" or "mr", a process has.
inline size_t CountHeld(const std::string& kind, pid_t process) {
  Process show({"rdma", "resource", "show", kind, "pid", absl::StrCat(process)});
  REQUIRE(show.Wait() == 0);
  return std::vector<std::string>(absl::StrSplit(show.out(), '\n', absl::SkipEmpty())).size();
}

}  // namespace banyan::testing
