// Each of the doctor's checks adds its results to `findings`.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "net/member/member_options.h"
#include "net/rdma/rdma_network.h"

namespace banyan::doctor {

struct Finding {
  enum class Verdict {
    kOk,
    kNote,     // This host does without something optional.
    kWarning,  // Banyan works, but slower or less safely than it could.
    kFault,
  };

  std::string check;
  Verdict verdict = Verdict::kOk;
  std::string text;  // The text includes the remedy, where there is one.
};

using Findings = std::vector<Finding>;
using enum Finding::Verdict;

void CheckSharedMemory(Findings& findings);
// Returns the cards that members would use.
std::vector<net::ChosenPort> CheckRdma(const net::RdmaOptions& options, Findings& findings);
void CheckGpus(const net::RdmaOptions& options, Findings& findings);
// Without `scheduler_named`, it is no fault that none answers.
void CheckCluster(const net::MemberOptions& options, bool scheduler_named, bool has_rdma,
                  Findings& findings);
// The scheduler has answered at this address, and has taken the token.
void CheckPaths(const net::MemberOptions& options, const std::string& scheduler_ip,
                Findings& findings);

// Makes a transport send a chunk to itself, through shared memory or the first card of `rdma`.
absl::Status TryTransfer(const net::RdmaOptions* rdma);

}  // namespace banyan::doctor
