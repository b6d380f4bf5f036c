// What a manifest may say.
#include "model/manifest.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "model/checksum.h"

namespace banyan::model {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string RefusalOfFiles(const std::vector<std::string>& names) {
  Manifest manifest;
  for (const std::string& name : names)
    manifest.entries.push_back(Entry::OfBytes(Entry::Kind::kFile, name, 1));
  return std::string(Manifest::Decode(manifest.Encode()).status().message());
}

TEST_CASE("No file's name leads out of the version's folder") {
  CHECK(RefusalOfFiles({"config.json", "a/b/ü c", ".gitattributes", "..a"}).empty());
  for (const std::string& name : {std::string("a\0b", 3), std::string(256, 'a'), std::string()})
    CHECK_THAT(RefusalOfFiles({name}), ContainsSubstring("within the version's folder"));
  for (const char* name :
       {"/etc/passwd", "../a", "a/../../b", "a//b", "a/", ".", "./a", "a\n", "\xff"}) {
    CHECK_THAT(RefusalOfFiles({name}), ContainsSubstring("within the version's folder"));
    CHECK(!Manifest::Decode(Manifest{.is_folder = true, .files = {name}}.Encode()).ok());
  }
  CHECK_THAT(RefusalOfFiles({"a", "a"}), ContainsSubstring("twice"));
  CHECK_THAT(RefusalOfFiles({"a/b", "a"}), ContainsSubstring("as a file and as a folder"));
}

TEST_CASE("Parts of types that are smaller than a byte begin and end at bytes") {
  const Entry four{.name = "w", .dtype = "F4", .shape = {3, 8}};
  const Box box = four.BoxOf(std::array{Interval{1, 3}, Interval{2, 6}}).value();
  CHECK(box == Box{{1, 3}, {1, 3}});
  CHECK(four.ShapeOf(box) == std::vector<int64_t>{2, 4});
  CHECK_THAT(std::string(four.BoxOf(std::array{Interval{0, 3}, Interval{1, 3}}).status().message()),
             ContainsSubstring("tensor 'w': a part of it must begin and end at whole bytes"));
  const Entry six{.name = "w", .dtype = "F6_E2M3", .shape = {2, 6}};
  CHECK(six.Grid() == Box{{0, 9}});
  CHECK(!six.BoxOf(std::array{Interval{0, 1}, Interval{0, 6}}).ok());
  CHECK(!Entry{.name = "w", .dtype = "F4", .shape = {3}}.Check().ok());
}

// This is the tag of the first test case in the specification of GCM.
TEST_CASE("The checksum that folders keep stays what it is") {
  CHECK(Checksum({}) == 0x61307efacefce258);
}

}  // namespace
}  // namespace banyan::model
