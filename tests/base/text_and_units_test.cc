#include <catch2/catch_test_macros.hpp>

#include "absl/strings/match.h"
#include "base/text.h"
#include "base/units.h"

namespace banyan {
namespace {

TEST_CASE("Rates are decimal bits a second, in any letter case") {
  for (const char* text : {"100Gbps", "100 Gbit/s", "100G", "100g", "100GBPS", "100Gb/s",
                           " 0.1Tbps ", "100000Mbps", "1e11bps"}) {
    CAPTURE(text);
    CHECK(ParseRate(text).value() == Rate::Gbps(100));
  }
  CHECK(ParseRate("2.5gbps").value() == Rate::Mbps(2500));
}

TEST_CASE("Ambiguous and impossible rates are refused") {
  for (const char* text : {"100", "12.5GB/s", "100GB", "1GiB/s"}) {
    CAPTURE(text);
    CHECK(absl::StrContains(ParseRate(text).status().message(), "ambiguous"));
  }
  for (const char* text : {"", "fast", "0Gbps", "-1Gbps", "infGbps", "nanG", "1e30G", "2,5Gbps"}) {
    CAPTURE(text);
    CHECK(absl::IsInvalidArgument(ParseRate(text).status()));
  }
}

TEST_CASE("Sizes are bytes, with decimal or binary prefixes") {
  CHECK(ParseSize("4096").value() == 4096);
  CHECK(ParseSize("16MiB").value() == 16 * kMiB);
  CHECK(ParseSize("1GB").value() == 1'000'000'000);
  CHECK(ParseSize("1.5 gib").value() == 1536 * kMiB);
  for (const char* text : {"", "-1", "16M", "1 bit", "1e30", "MiB"}) {
    CAPTURE(text);
    CHECK(absl::IsInvalidArgument(ParseSize(text).status()));
  }
}

TEST_CASE("Quantities are printed with the largest unit that fits") {
  CHECK(FormatRate(Rate::Mbps(12500)) == "12.5 Gbit/s");
  CHECK(FormatRate(Rate::Mbps(999.99)) == "1 Gbit/s");
  CHECK(FormatSize(16 * kMiB) == "16 MiB");
  CHECK(FormatSize(0) == "0 B");
}

TEST_CASE("Printable keeps UTF-8 and escapes whatever could steer a terminal") {
  CHECK(Printable("modèle 模型") == "modèle 模型");
  CHECK(Printable("a\nb\x1b[2J") == "a\\x0ab\\x1b[2J");
  CHECK(Printable("\xff\xc2\x9b\xe2\x82") == "\\xff\\xc2\\x9b\\xe2\\x82");
  CHECK(Quoted(std::string(1000, 'x')).size() < 210);
}

}  // namespace
}  // namespace banyan
