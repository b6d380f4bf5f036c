#pragma once

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <string>

#include "tests/support/process.h"

namespace banyan::testing {

// The path leads to ip(8), tc(8) and nft(8).
inline Variables WithSystemTools() { return {{"PATH", "/usr/sbin:/usr/bin:/sbin:/bin"}}; }

inline void RequireRoot() {
  static const bool allowed =
      geteuid() == 0 &&
      Process({"unshare", "--net", "nft", "list", "ruleset"}, WithSystemTools()).Wait() == 0;
  const char* ci = std::getenv("CI");
  if (!allowed && (ci == nullptr || *ci == '\0')) SKIP("this needs root, iproute2 and nftables");
  REQUIRE(allowed);
}

inline std::string OutputOf(const Arguments& command) {
  Process process(command, WithSystemTools());
  const int status = process.Wait();
  INFO(process.err());
  REQUIRE(status == 0);
  return process.out();
}

}  // namespace banyan::testing
