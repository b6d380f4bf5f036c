// These tests give the C boundary numbers that the C++ and Python interfaces never do.
#include "banyan/abi.h"

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <memory>
#include <string>

#include "tests/worker/inner_cluster.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr std::array kSettings = {"rank", "0", "workers", "1", "node", "w0", "timeout", "60"};
constexpr int64_t kOne = 1;

// Returns an empty string for a call that succeeds.
std::string ErrorOf(banyan_handle* handle) {
  const char* message = nullptr;
  const std::unique_ptr<banyan_handle, decltype(&banyan_release)> owned(handle, banyan_release);
  return banyan_wait(handle, &message) == 0 ? "" : message;
}

TEST_CASE("A call of an unknown kind fails its round, and leaves the shards' values alone") {
  const InnerCluster cluster;
  banyan_worker* worker = nullptr;
  REQUIRE(ErrorOf(banyan_join(kSettings.data(), kSettings.size(), &worker)).empty());
  const std::unique_ptr<banyan_worker, decltype(&banyan_destroy)> owned(worker, banyan_destroy);
  const banyan_tensor tensor{.name = "w", .name_size = 1, .shape = &kOne, .dimensions = 1};
  REQUIRE(ErrorOf(banyan_declare(worker, &tensor, 1, nullptr, 0, nullptr, 0, false)).empty());
  float value = 7;
  const auto call = [&](int kind) {
    return banyan_call(worker, kind, "w", 1, &value, sizeof value, nullptr, 0);
  };
  banyan_release(call(GENERATE(-1, BANYAN_STEP_HELD + 1)));
  CHECK_THAT(ErrorOf(banyan_end_round(worker)), ContainsSubstring("is unknown"));
  banyan_release(call(BANYAN_PULL));
  REQUIRE(ErrorOf(banyan_end_round(worker)).empty());
  CHECK(value == 0);
}

TEST_CASE("A tie to an entry beyond 32 bits is refused") {
  const InnerCluster cluster;
  banyan_publisher* publisher = nullptr;
  REQUIRE(ErrorOf(banyan_open_publisher(kSettings.data(), kSettings.size(), &publisher)).empty());
  const std::unique_ptr<banyan_publisher, decltype(&banyan_destroy_publisher)> owned(
      publisher, banyan_destroy_publisher);
  const auto entry = [](const char* name, int64_t same_as) {
    return banyan_entry{.name = name,
                        .name_size = 1,
                        .dtype = "U8",
                        .shape = &kOne,
                        .dimensions = 1,
                        .same_as = same_as};
  };
  std::array entries = {entry("a", -1), entry("b", kOne << 32)};
  banyan_version_terms terms{.metadata = "{}"};
  CHECK_THAT(ErrorOf(banyan_offer(publisher, entries.data(), entries.size(), &terms)),
             ContainsSubstring("is tied to no tensor"));
}

}  // namespace
}  // namespace banyan::testing
