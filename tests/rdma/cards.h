// What the kernel says about the two Soft-RoCE cards of the guest that these tests run in.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/strings/str_cat.h"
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

inline nlohmann::json Resources(const Arguments& which) {
  Process show(Arguments{"rdma", "--json", "resource", "show"} + which);
  REQUIRE(show.Wait() == 0);
  return nlohmann::json::parse(show.out());
}

// How many objects of a kind, such as "qp" or "mr", a process has. The kernel knows each by the
// thread that made it, which may have ended, so they are found by their domain or their context.
inline size_t CountHeld(const std::string& kind, pid_t process) {
  const char* const owner = kind == "cq" ? "ctxn" : "pdn";
  const nlohmann::json domains = Resources({"pd", "pid", absl::StrCat(process)});
  REQUIRE(!domains.empty());
  return std::ranges::count_if(Resources({kind}), [&](const nlohmann::json& object) {
    return std::ranges::any_of(domains, [&](const nlohmann::json& domain) {
      return object.value(owner, -1) == domain[owner] && object["ifindex"] == domain["ifindex"];
    });
  });
}

}  // namespace banyan::testing
