#include "net/wire/user_token.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "base/text.h"
#include "net/wire/cluster_key.h"

namespace banyan::net {
namespace {

namespace fs = std::filesystem;

// Processes that start together must agree, so the file appears whole and is never replaced.
void MakeToken(const fs::path& path) {
  std::error_code ignored;
  fs::create_directories(path.parent_path().parent_path(), ignored);
  mkdir(path.parent_path().c_str(), S_IRWXU);
  std::string draft = path.native() + "-XXXXXX";
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return;
  const std::string token =
      absl::BytesToHexString(ClusterKey::Nonce() + ClusterKey::Nonce()) + "\n";
  if (write(file, token.data(), token.size()) == std::ssize(token) && fsync(file) == 0)
    fs::create_hard_link(draft, path, ignored);
  close(file);
  fs::remove(draft, ignored);
}

// Returns NotFound where this user can have no token in that folder.
absl::StatusOr<std::string> TokenIn(const fs::path& folder) {
  const fs::path path = folder / "token";
  struct stat facts{};
  if (stat(folder.c_str(), &facts) == 0 && facts.st_uid != geteuid())
    return absl::NotFoundError(Printable(folder.native()) + " is another user's");
  if (stat(path.c_str(), &facts) != 0) MakeToken(path);
  if (stat(path.c_str(), &facts) != 0 || facts.st_uid != geteuid())
    return absl::NotFoundError("cannot write " + Printable(path.native()));
  if ((facts.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    return Invalid(Printable(path.native()),
                   " is open to other users; remove it, and a new one is made");
  std::string token;
  std::ifstream(path) >> token;
  if (token.empty())
    return Invalid(Printable(path.native()), " is empty; remove it, and a new one is made");
  return token;
}

}  // namespace

absl::StatusOr<std::string> ReadUserToken() {
  if (const char* home = std::getenv("HOME"); home != nullptr && *home == '/') {
    absl::StatusOr<std::string> token = TokenIn(fs::path(home) / ".config/banyan");
    if (!absl::IsNotFound(token.status())) return token;
  }
  absl::StatusOr<std::string> token = TokenIn(absl::StrCat("/tmp/banyan-", geteuid()));
  if (!absl::IsNotFound(token.status())) return token;
  return Invalid("set BANYAN_TOKEN, since no token can be kept here: ", token.status().message());
}

}  // namespace banyan::net
