#include "server/checkpoint/folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "base/status.h"
#include "model/file.h"
#include "server/checkpoint/format.h"

namespace banyan::server {

namespace fs = std::filesystem;

absl::Status PrepareFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return model::FileError(error.value(), "make", folder);
  if (access(folder.c_str(), R_OK | W_OK | X_OK) != 0)
    return model::FileError(errno, "write in", folder);

  // A disk that is full may have room by the time of a checkpoint, and a running job may clear the
  // probe away.
  std::string probe = folder / absl::StrCat(kHiddenPrefix, "probe-XXXXXX");
  if (mkdtemp(probe.data()) == nullptr) return absl::OkStatus();
  const std::string renamed = probe + "-renamed";
  const int refusal = rename(probe.c_str(), renamed.c_str()) == 0 ? 0 : errno;
  fs::remove(refusal == 0 ? renamed : probe, error);
  if (refusal == 0 || refusal == ENOENT || refusal == ENOSPC || refusal == EDQUOT)
    return absl::OkStatus();
  return WithContext(model::FileError(refusal, "rename a folder in", folder),
                     "checkpoints need a file system that renames folders");
}

void ShareWithWriters(const fs::path& folder, const fs::path& within) {
  using enum fs::perms;
  std::error_code ignored;
  const fs::perms given = fs::status(folder, ignored).permissions();
  fs::perms shared = owner_all | (given & set_gid);
  // Anybody may write in a folder such as /tmp, which says nothing of trust.
  if ((given & sticky_bit) == none) {
    struct stat facts{};
    if ((given & group_write) != none && stat(folder.c_str(), &facts) == 0 &&
        lchown(within.c_str(), static_cast<uid_t>(-1), facts.st_gid) == 0)
      shared |= group_all;
    if ((given & others_write) != none) shared |= group_all | others_all;
  }
  if (!fs::is_directory(within, ignored))
    shared &= ~(set_gid | owner_exec | group_exec | others_exec);
  fs::permissions(within, shared, ignored);
}

void RemoveHidden(const fs::path& folder, absl::FunctionRef<bool(const std::string&)> doomed) {
  std::error_code ignored;
  for (const std::string& name :
       model::NamesInFolder(folder).value_or(std::vector<std::string>())) {
    if (name.starts_with(kHiddenPrefix) && doomed(name)) fs::remove_all(folder / name, ignored);
  }
}

// A disk that is full or failing shows when the next checkpoint is written.
void TidyFolder(const fs::path& folder, uint64_t rounds) {
  RemoveHidden(folder, [](const std::string& /*name*/) { return true; });
  std::error_code error;
  for (const uint64_t newer : ListCheckpoints(folder).value_or(std::vector<uint64_t>())) {
    if (newer <= rounds) break;
    fs::path aside = folder / ("damaged-" + FolderName(newer));
    while (fs::exists(aside, error)) aside += "+";
    fs::rename(folder / FolderName(newer), aside, error);
  }
}

}  // namespace banyan::server
