#include "server/checkpoint/lease.h"

#include <sys/stat.h>

#include <condition_variable>
#include <fstream>
#include <mutex>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "server/checkpoint/folder.h"

namespace banyan::server {

namespace fs = std::filesystem;

namespace {

constexpr std::string_view kOwnerName = ".owner";
// Hosts' clocks are taken to agree this well.
constexpr absl::Duration kSurelyOver = absl::Minutes(1);

std::string MountOf(const fs::path& folder) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat facts{};
  stat(folder.c_str(), &facts);
  return absl::StrCat(boot, "/", facts.st_dev);
}

// Returns NotFound where the folder has never had an owner.
absl::Status CompareOwner(const fs::path& folder, uint64_t run) {
  BANYAN_ASSIGN_OR_RETURN(const FolderOwner owner, FolderOwner::Read(folder));
  if (owner.run == 0 || owner.run == run) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "another run, of job ", Quoted(owner.job), " on ", Printable(owner.host), ", has taken ",
      Printable(folder.native()), "; give each job a --checkpoint-dir of its own"));
}

}  // namespace

absl::StatusOr<FolderOwner> FolderOwner::Read(const fs::path& folder) {
  BANYAN_ASSIGN_OR_RETURN(const model::File file, model::File::Open(folder / kOwnerName));
  const std::string text = file.ReadText(0, std::min(file.size(), 4 * kKiB)).value_or("");
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  FolderOwner owner;
  if (lines.size() < 6 || !absl::SimpleHexAtoi(lines[1], &owner.run) ||
      !absl::SimpleAtoi(lines[4], &owner.renewed_ms) || !absl::SimpleAtoi(lines[5], &owner.epoch))
    return FolderOwner();
  owner.job = lines[0];
  owner.host = lines[2];
  owner.mount = lines[3];
  return owner;
}

absl::Status CheckOwner(const fs::path& folder, uint64_t run) {
  const absl::Status status = CompareOwner(folder, run);
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

absl::Status CheckShared(const fs::path& folder, uint64_t run) {
  if (absl::Status status = CompareOwner(folder, run); !absl::IsNotFound(status)) return status;
  return absl::FailedPreconditionError(absl::StrCat(
      Printable(folder.native()), " here is not the folder that the job writes to. Is it mounted? ",
      "--checkpoint-dir must be one folder that all servers share"));
}

FolderLease::FolderLease(fs::path folder, std::string job, std::string host)
    : folder_(std::move(folder)), own_{.job = std::move(job), .host = std::move(host)} {}

absl::Status FolderLease::Take(uint64_t run, absl::Duration waited, absl::Duration patience,
                               uint64_t epoch) {
  renewer_ = {};
  own_.epoch = epoch;
  if (own_.run != run || !IsHeld()) {
    Release();
    if (absl::Status status = Acquire(run, waited, patience); !status.ok()) {
      file_.reset();
      return status;
    }
  }
  renewer_ = std::jthread([this](const std::stop_token& stop) { Renew(stop); });
  return absl::OkStatus();
}

absl::Status FolderLease::Acquire(uint64_t run, absl::Duration waited, absl::Duration patience) {
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  own_.run = run;
  own_.mount = MountOf(folder_);
  absl::StatusOr<model::File> opened = model::File::Edit(folder_ / kOwnerName);
  // Another user's file keeps this run out only if it names another.
  if (!opened.ok()) return CheckOwner(folder_, run).ok() ? Replace() : opened.status();
  model::File& file = file_.emplace(*std::move(opened));
  const bool locked = file.IsLockedElsewhere();
  const FolderOwner owner = FolderOwner::Read(folder_).value_or(FolderOwner());
  if (owner.run == run && locked) {
    if (owner.epoch <= own_.epoch) return Replace();
    // This server has woken to an old order. It would soon let go, and leave the folder unguarded.
    file_.reset();
    return absl::OkStatus();
  }

  if (waited == absl::ZeroDuration()) first_seen_ms_ = owner.renewed_ms;
  const bool may_live = owner.run != run && owner.mount != own_.mount &&
                        absl::Now() - absl::FromUnixMillis(owner.renewed_ms) < kSurelyOver;
  const bool lives = locked || (may_live && owner.renewed_ms != first_seen_ms_);
  const std::string use = absl::StrCat(Printable(folder_.native()), " is in use by a running job, ",
                                       Quoted(owner.job), " on ", Printable(owner.host));
  if (lives && waited >= patience)
    return absl::FailedPreconditionError(use +
                                         "; give each job a --checkpoint-dir of its own, or remove "
                                         ".owner there if that host has crashed");
  if (lives || (may_live && waited < kTerm) || !file.IsAt(folder_ / kOwnerName))
    return absl::UnavailableError(use);
  ShareWithWriters(folder_, folder_ / kOwnerName);
  // A full disk must not keep a job from going on, and an empty file keeps nobody out.
  return Write(absl::Now()).ok() ? absl::OkStatus() : file.Resize(0);
}

// A lead that has frozen keeps its lock, so its successor puts another file in that one's place.
absl::Status FolderLease::Replace() {
  const fs::path next = folder_ / absl::StrCat(kHiddenPrefix, "owner");
  BANYAN_ASSIGN_OR_RETURN(model::File opened, model::File::Edit(next));
  if (file_.emplace(std::move(opened)).IsLockedElsewhere())
    return absl::FailedPreconditionError("another server is taking " + Printable(folder_.native()));
  ShareWithWriters(folder_, next);
  Write(absl::Now()).IgnoreError();
  if (rename(next.c_str(), (folder_ / kOwnerName).c_str()) == 0) return absl::OkStatus();
  return model::FileError(errno, "write", folder_ / kOwnerName);
}

bool FolderLease::IsHeld() const {
  return file_ && file_->IsAt(folder_ / kOwnerName) && CheckOwner(folder_, own_.run).ok();
}

// The length never changes, so a reader always finds a whole record.
absl::Status FolderLease::Write(absl::Time renewed) {
  if (!file_) return absl::OkStatus();
  const std::string text =
      absl::StrFormat("%s\n%016x\n%s\n%s\n%016d\n%020d\n", own_.job, own_.run, own_.host,
                      own_.mount, absl::ToUnixMillis(renewed), own_.epoch);
  BANYAN_RETURN_IF_ERROR(file_->Write(0, std::as_bytes(std::span(text))));
  return file_->size() == text.size() ? absl::OkStatus() : file_->Resize(text.size());
}

void FolderLease::Renew(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  while (!never.wait_for(lock, stop, absl::ToChronoSeconds(kRenewalPeriod),
                         [&] { return stop.stop_requested(); })) {
    // Somebody may have removed the folder, which the next checkpoint would make again. Or another
    // of the run's servers may have had it, and let go.
    const absl::StatusOr<FolderOwner> owner = FolderOwner::Read(folder_);
    if (absl::IsNotFound(owner.status()) ||
        (owner.ok() && owner->run == own_.run && owner->renewed_ms == 0)) {
      if (!Acquire(own_.run, kTerm, absl::ZeroDuration()).ok()) file_.reset();
    } else if (IsHeld() && Write(absl::Now()).ok() && file_) {
      file_->Sync().IgnoreError();
    }
  }
}

void FolderLease::Release() {
  renewer_ = {};
  if (IsHeld()) Write(absl::UnixEpoch()).IgnoreError();
  file_.reset();
}

}  // namespace banyan::server
