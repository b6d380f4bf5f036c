// The lease on a checkpoint folder.

#include "server/checkpoint/lease.h"

#include <catch2/catch_test_macros.hpp>
#include <fstream>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "tests/support/process.h"

namespace banyan::server {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kAtFirst = absl::ZeroDuration();
constexpr absl::Duration kPatience = absl::Seconds(3);

struct Folder {
  Folder() { fs::create_directories(path); }

  // It renews as a host would whose locks cannot be seen here.
  void RenewElsewhere(absl::Time time) const {
    std::ofstream(path / ".owner")
        << absl::StrFormat("far\n9\nhost9\nanother mount\n%d\n0\n", absl::ToUnixMillis(time));
  }

  const fs::path path = testing::ScratchPath("leased");
  FolderLease lease{path, "job", "host"};
};

TEST_CASE_METHOD(Folder, "Another run waits for the owner, and is then refused") {
  REQUIRE(lease.Take(1, kAtFirst, kPatience, 1).ok());
  FolderLease rival(path, "rival", "host");
  CHECK(absl::IsUnavailable(rival.Take(2, kAtFirst, kPatience, 1)));
  CHECK(absl::IsFailedPrecondition(rival.Take(2, kPatience, kPatience, 1)));
  CHECK(CheckOwner(path, 1).ok());
  lease.Release();
  CHECK(rival.Take(2, kAtFirst, kPatience, 1).ok());
  CHECK(!CheckOwner(path, 1).ok());
}

TEST_CASE_METHOD(Folder, "A run takes over from its own frozen lead, whose end frees nothing") {
  REQUIRE(lease.Take(1, kAtFirst, kPatience, 1).ok());
  FolderLease heir(path, "job", "host2");
  REQUIRE(heir.Take(1, kAtFirst, kPatience, 1).ok());
  lease.Release();
  CHECK(absl::IsUnavailable(lease.Take(2, kAtFirst, kPatience, 1)));
}

TEST_CASE_METHOD(Folder, "A lead that wakes to an old order leaves the folder with its heir") {
  FolderLease heir(path, "job", "host2");
  REQUIRE(heir.Take(1, kAtFirst, kPatience, 5).ok());
  REQUIRE(lease.Take(1, kAtFirst, kPatience, 4).ok());
  FolderLease rival(path, "other", "host3");
  SECTION("and frees nothing") {
    lease.Release();
    CHECK(absl::IsUnavailable(rival.Take(2, kAtFirst, kPatience, 1)));
  }
  SECTION("and takes it once the heir has let go") {
    heir.Release();
    CHECK(testing::Eventually(
        [&] { return FolderOwner::Read(path).value_or(FolderOwner()).epoch == 4; }));
  }
}

TEST_CASE_METHOD(Folder, "An owner without a visible lock lives for as long as it renews") {
  RenewElsewhere(absl::Now() - absl::Seconds(1));
  CHECK(absl::IsUnavailable(lease.Take(1, kAtFirst, kPatience, 1)));
  CHECK(absl::IsUnavailable(lease.Take(1, kPatience, kPatience, 1)));
  SECTION("It renews") {
    RenewElsewhere(absl::Now());
    CHECK(absl::IsFailedPrecondition(lease.Take(1, FolderLease::kTerm, kPatience, 1)));
  }
  SECTION("It has crashed") { CHECK(lease.Take(1, FolderLease::kTerm, kPatience, 1).ok()); }
  SECTION("It crashed long ago") {
    RenewElsewhere(absl::Now() - absl::Hours(1));
    CHECK(lease.Take(1, kAtFirst, kPatience, 1).ok());
  }
}

TEST_CASE_METHOD(Folder, "The owner renews its lease, and restores it if the folder is removed") {
  REQUIRE(lease.Take(1, kAtFirst, kPatience, 1).ok());
  const auto renewed = [&] { return FolderOwner::Read(path).value_or(FolderOwner()).renewed_ms; };
  const int64_t first = renewed();
  CHECK(testing::Eventually([&] { return renewed() > first; }));
  fs::remove_all(path);
  CHECK(testing::Eventually([&] { return renewed() > first; }));
  CHECK(!CheckShared(path, 2).ok());
}

TEST_CASE_METHOD(Folder, "A file that only names a job keeps nobody out") {
  std::ofstream(path / ".owner") << "a job with a long name";
  CHECK(CheckOwner(path, 1).ok());
  CHECK(lease.Take(1, kAtFirst, kPatience, 1).ok());
  CHECK(!CheckOwner(path, 2).ok());
}

}  // namespace
}  // namespace banyan::server
