#include "net/rdma/verbs.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/status.h"
#include "net/io/shared_library.h"
#include "net/rdma/locked_memory.h"

namespace banyan::net {
namespace {

Verbs loaded;

absl::Status FindFunctions() {
  BANYAN_ASSIGN_OR_RETURN(SharedLibrary ibv, SharedLibrary::Open("libibverbs.so.1"));
#define BANYAN_FIND_IBV(name) ibv.Find("ibv_" #name, loaded.name);
  BANYAN_IBV_FUNCTIONS(BANYAN_FIND_IBV)
  return ibv.status();
}

absl::Status Load() {
  if (const absl::Status status = FindFunctions(); !status.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(status.message(),
                     "; install rdma-core 35 or later (on Debian and Ubuntu: libibverbs1 "
                     "and ibverbs-providers)"));
  }
  // An older kernel leaves the card with the child's copy of a page that the parent writes. The
  // library's cure hides registered pages from children, which then crash if they touch one.
  if (loaded.is_fork_initialized() != IBV_FORK_UNNEEDED &&
      std::getenv("RDMAV_FORK_SAFE") == nullptr) {
    return absl::FailedPreconditionError(
        "this kernel does not copy registered pages at a fork, so a data loader's fork could "
        "corrupt transfers; use Linux 5.14 or later, or set RDMAV_FORK_SAFE=1 and start children "
        "with spawn");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadVerbs() {
  static const absl::Status* const status = new absl::Status(Load());
  return *status;
}

const Verbs& verbs() { return loaded; }

absl::Status VerbsError(std::string_view act, size_t locked_bytes) {
  const int error = errno;
  // A limit of 0 gives EPERM.
  if ((error == ENOMEM || error == EPERM) && locked_bytes > 0) {
    BANYAN_RETURN_IF_ERROR(
        WithContext(CheckLockedMemory(PinnedBytes() + locked_bytes), absl::StrCat("cannot ", act)));
  }
  return absl::UnavailableError(
      absl::StrCat("cannot ", act, ": ", std::system_category().message(error)));
}

}  // namespace banyan::net
