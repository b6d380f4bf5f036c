#include "planning/partition/profile.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "absl/strings/str_replace.h"
#include "tests/planning/topology/saved.h"

namespace banyan::partition {
namespace {

using Catch::Matchers::StartsWith;

// The second layer has its samples out of order, and its name last.
constexpr std::string_view kText = R"({"device": {"layers": [1, {"name": null}]}, "layers": [
{"name": "stem", "parameter_bytes": 4096, "samples": [
  {"micro_batch": 1, "forward_s": 0.01, "backward_s": 0.02, "activation_bytes": 100},
  {"micro_batch": 4, "forward_s": 0.03, "backward_s": 0.06, "activation_bytes": 400}]},
{"parameter_bytes": 1e3, "samples": [
  {"micro_batch": 4.0, "forward_s": 5, "backward_s": 6, "activation_bytes": 7, "saved_bytes": 8},
  {"micro_batch": 1, "forward_s": 0, "backward_s": 2, "activation_bytes": 3, "runs": [9]}],
 "name": "head"}]})";

std::string Refusal(std::string_view text) {
  const absl::Status status = ParseProfile(text, "p.json").status();
  CHECK(absl::IsInvalidArgument(status));
  return std::string(status.message());
}

std::string RefusalWith(std::string_view from, std::string_view to) {
  return Refusal(absl::StrReplaceAll(kText, {{from, to}}));
}

TEST_CASE("A profile reads the same however it is saved") {
  for (const std::string& bytes : testing::WaysToSave(kText)) {
    const Profile profile = ParseProfile(bytes, "p.json").value();
    CHECK(profile.sizes == std::vector<uint32_t>{1, 4});
    REQUIRE(profile.layers.size() == 2);
    const Layer& head = profile.layers[1];
    CHECK(head.name == "head");
    CHECK(head.parameter_bytes == 1000);
    CHECK(head.samples[1].forward_s == 5);
    CHECK(head.samples[1].saved_bytes == 8);
    CHECK(head.samples[0].saved_bytes == 3);
  }
}

TEST_CASE("A fault in a layer names the layer and the line") {
  CHECK(RefusalWith("0.06", "-0.06") ==
        "p.json:4: layer 0, 'stem': 'backward_s' is negative: -0.06");
  CHECK(RefusalWith(": 5,", ": -5,") == "p.json:6: layer 1, 'head': 'forward_s' is negative: -5");
  CHECK(RefusalWith("4.0", "8") ==
        "p.json:8: layer 1, 'head': it has no sample for a micro-batch of 4, which layer 0, "
        "'stem', has");
  CHECK(RefusalWith("4.0", "2") ==
        "p.json:8: layer 1, 'head': it has a sample for a micro-batch of 2, which layer 0, 'stem', "
        "lacks");
  CHECK(RefusalWith("4.0", "1") ==
        "p.json:8: layer 1, 'head': it has two samples for a micro-batch of 1");
  CHECK(RefusalWith(R"("forward_s": 5,)", "") ==
        "p.json:6: layer 1, 'head': a sample lacks 'forward_s'");
  CHECK(RefusalWith("1e3", "[{}]") ==
        "p.json:5: layer 1, 'head': 'parameter_bytes' must be a number");
  CHECK(RefusalWith(": 5,", ": null,") ==
        "p.json:6: layer 1, 'head': 'forward_s' must be a number");
  CHECK(RefusalWith("runs", "forward_s") == "p.json:7: layer 1, 'head': 'forward_s' comes twice");
  CHECK(RefusalWith(R"("name": "head")", R"("title": "head")") ==
        "p.json:8: layer 1: a layer lacks 'name'");
  CHECK_THAT(RefusalWith("4.0", "2.5"),
             StartsWith("p.json:6: layer 1, 'head': 'micro_batch' must be a whole"));
  CHECK_THAT(RefusalWith("saved_bytes", "save_bytes"),
             StartsWith("p.json:6: layer 1, 'head': unknown key"));
  CHECK_THAT(RefusalWith("0.06", "1e300"),
             StartsWith("p.json:4: layer 0, 'stem': 'backward_s' is above"));
  for (const char* number : {"NaN", "1e999"})
    CHECK_THAT(RefusalWith("0.06", number),
               StartsWith("p.json:4: layer 0, 'stem': this is not valid JSON"));
  CHECK(Refusal(R"({"layers": [{"name": "a\n", "parameter_bytes": 0, "samples": []}]})") ==
        R"(p.json:1: layer 0, 'a\x0a': it has no samples)");
}

TEST_CASE("What is no profile is refused") {
  CHECK(Refusal("[]") == "p.json:1: a profile must be an object, in braces");
  CHECK(Refusal("{}") == "p.json:1: a profile lacks 'layers'");
  CHECK(Refusal(R"({"layers": []})") == "p.json:1: the profile has no layers");
  CHECK(Refusal(R"({"layers": {}})") == "p.json:1: 'layers' must be a list");
  CHECK(Refusal(R"({"layers": [3]})") == "p.json:1: a layer must be an object, in braces");
  CHECK_THAT(Refusal(R"({"x": )" + std::string(100'000, '[')), StartsWith("p.json:1: this is not"));
  for (size_t size = 0; size < kText.size(); ++size)
    CHECK_THAT(Refusal(kText.substr(0, size)), StartsWith("p.json:"));
}

}  // namespace
}  // namespace banyan::partition
