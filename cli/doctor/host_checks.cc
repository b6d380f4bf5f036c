#include <algorithm>

#include "base/status.h"
#include "cli/doctor/checks.h"
#include "gpu/lane.h"
#include "net/rdma/locality.h"
#include "net/rdma/locked_memory.h"
#include "net/rdma/unmap_watch.h"

namespace banyan::doctor {
namespace {

net::RdmaOptions Only(const net::ChosenPort& chosen, net::RdmaOptions options) {
  options.devices = {chosen.port.name()};
  return options;
}

// A port that does not work is a fault only where no other does.
void CheckPorts(const std::vector<net::RdmaPort>& ports, const std::vector<net::ChosenPort>& used,
                const net::RdmaOptions& options, Findings& findings) {
  for (const net::RdmaPort& port : ports) {
    const absl::StatusOr<net::ChosenPort> chosen =
        net::ChooseGid(port, options.gid, net::LocalInterfaces());
    if (!chosen.ok()) {
      findings.push_back(
          {"gid", used.empty() ? kFault : kNote, std::string(chosen.status().message())});
      continue;
    }
    const bool in_use = std::ranges::any_of(
        used, [&](const net::ChosenPort& each) { return each.port.name() == port.name(); });
    findings.push_back(
        {"gid", in_use ? kOk : kNote,
         absl::StrCat(port.name(), " has GID ", chosen->gid, ", ",
                      port.infiniband ? "InfiniBand" : "RoCE v2", " at ", FormatRate(port.rate),
                      port.infiniband
                          ? ""
                          : ", with " + chosen->interface.ip + " on " + chosen->interface.name,
                      in_use ? "" : "; name it in --rdma-devices to use it")});
  }
}

Finding CheckLimit(size_t cards) {
  const absl::Status status = net::CheckLockedMemory(net::kLockedMemoryForCard * cards);
  const std::optional<uint64_t> limit = net::LockedMemoryLimit();
  if (!limit) return {"locked memory", kOk, "unlimited"};
  if (cards == 0)
    return {"locked memory", kOk, FormatSize(*limit) + ", which only RDMA needs more of"};
  if (!status.ok()) return {"locked memory", kFault, std::string(status.message())};
  return {"locked memory", kWarning,
          absl::StrCat(FormatSize(*limit), ", so tensors beyond ", FormatSize(*limit / 2),
                       " are copied; set `ulimit -l unlimited`")};
}

void CheckCard(const net::ChosenPort& chosen, const net::RdmaOptions& options, Findings& findings) {
  const net::RdmaOptions only = Only(chosen, options);
  const std::string name = chosen.port.name();
  if (const absl::Status status = TryTransfer(&only); !status.ok()) {
    findings.push_back({"rdma transfer", kFault, std::string(status.message())});
    return;
  }
  findings.push_back({"rdma transfer", kOk, name + " wrote a chunk to itself"});
}

absl::StatusOr<Finding> CheckGpu(int ordinal, const net::RdmaNetwork* cards) {
  constexpr size_t kBytes = 2 * kMiB;
  BANYAN_ASSIGN_OR_RETURN(gpu::Device * device, gpu::Device::Open(ordinal));
  BANYAN_RETURN_IF_ERROR(gpu::Lane::Create(*device).status());
  BANYAN_ASSIGN_OR_RETURN(const gpu::Memory memory, device->Allocate(kBytes));
  Finding finding{"gpus", kOk, absl::StrCat("GPU ", ordinal, " is ", device->name())};
  if (cards == nullptr) return finding;
  std::vector<net::RdmaPort> ports;
  for (const net::RdmaNetwork::OpenPort& each : cards->ports()) ports.push_back(each.chosen.port);
  const net::Locality near = net::Locality::Of(device->pci_address(), ports);
  if (near.numa_node) absl::StrAppend(&finding.text, ", on NUMA node ", *near.numa_node);
  if (near.across_sockets) {
    finding.text += "; no card is on its socket, so its chunks are staged";
    return finding;
  }
  for (size_t card = 0; card < ports.size(); ++card) {
    if (!near.ports.empty() && std::ranges::count(near.ports, ports[card].name()) == 0) continue;
    const net::RdmaNetwork::GpuPath path = cards->TryGpu(card, *device, memory.get(), kBytes);
    if (path == net::RdmaNetwork::GpuPath::kStaging) finding.verdict = kWarning;
    absl::StrAppend(&finding.text, "; ", ports[card].name(),
                    path == net::RdmaNetwork::GpuPath::kDmaBuf ? " registers it as a dma-buf"
                    : path == net::RdmaNetwork::GpuPath::kPeerMemory
                        ? " registers it as peer memory"
                        : " cannot register it");
  }
  if (finding.verdict == kWarning) finding.text += "; load the module nvidia-peermem";
  return finding;
}

}  // namespace

void CheckSharedMemory(Findings& findings) {
  const absl::Status status = TryTransfer(nullptr);
  if (status.ok()) {
    findings.push_back({"shared memory", kOk, "carried a chunk; it needs no room in /dev/shm"});
  } else {
    findings.push_back({"shared memory", kWarning,
                        absl::StrCat(status.message(),
                                     "; allow memfd_create and Unix sockets, and check `ulimit -f` "
                                     "and `ulimit -v`, or processes on one node use TCP")});
  }
}

std::vector<net::ChosenPort> CheckRdma(const net::RdmaOptions& options, Findings& findings) {
  const std::vector<net::RdmaPort> ports = net::SurveyPorts();
  const bool wanted = options.use == net::RdmaOptions::Use::kRequired || !options.devices.empty();
  if (options.use == net::RdmaOptions::Use::kNever) {
    findings.push_back({"rdma devices", kNote, "turned off, so hops between nodes use TCP"});
    return {};
  }
  if (ports.empty()) {
    findings.push_back({"rdma devices", wanted ? kFault : kNote,
                        absl::StrCat(wanted ? "none" : "none, so hops between nodes use TCP",
                                     "; if this host has a card, load its driver, such as mlx5_ib, "
                                     "and give a container /dev/infiniband")});
    findings.push_back(CheckLimit(wanted ? 1 : 0));
    return {};
  }
  const absl::StatusOr<std::vector<net::ChosenPort>> chosen =
      net::ChoosePorts(ports, options, net::LocalInterfaces());
  std::vector<net::ChosenPort> used = chosen.value_or(std::vector<net::ChosenPort>());
  std::string text = absl::StrCat(used.size(), " of ", ports.size(), " ports would be used");
  if (absl::IsNotFound(chosen.status())) text = chosen.status().message();
  findings.push_back({"rdma devices", chosen.ok() ? kOk : kFault, text});
  CheckPorts(ports, used, options, findings);
  for (const std::string& faster :
       net::DescribeFasterPorts(ports, used, options, net::LocalInterfaces())) {
    if (!used.empty()) findings.push_back({"rdma devices", kWarning, faster});
  }
  findings.push_back(CheckLimit(std::max<size_t>(used.size(), 1)));
  if (findings.back().verdict == kFault) return used;
  for (const net::ChosenPort& port : used) CheckCard(port, options, findings);
  if (const absl::Status watch = net::UnmapWatch::OfThisProcess().status(); !watch.ok()) {
    findings.push_back({"rdma cache", kWarning,
                        absl::StrCat("tensors are registered anew in every call (", watch.message(),
                                     "); allow userfaultfd in the seccomp profile")});
  }
  return used;
}

void CheckGpus(const net::RdmaOptions& options, Findings& findings) {
  const absl::StatusOr<int> count = gpu::Device::Count();
  if (absl::IsNotFound(count.status())) {
    findings.push_back({"gpus", kNote,
                        "no NVIDIA driver; if this host has a GPU, install the driver, and start a "
                        "container with --gpus"});
    return;
  }
  if (!count.ok()) {
    findings.push_back(
        {"gpus", kWarning,
         absl::StrCat(count.status().message(), "; check nvidia-smi and CUDA_VISIBLE_DEVICES")});
    return;
  }
  memory::BufferPool pool;
  net::EventLoop loop;
  std::unique_ptr<net::RdmaNetwork> cards;
  if (options.use != net::RdmaOptions::Use::kNever) {
    cards = net::RdmaNetwork::Open(loop, pool, options).value_or(nullptr);
  }
  for (int ordinal = 0; ordinal < *count; ++ordinal) {
    const absl::StatusOr<Finding> finding = CheckGpu(ordinal, cards.get());
    findings.push_back(finding.value_or(Finding{
        "gpus", kWarning,
        absl::StrCat("GPU ", ordinal, ": ", finding.status().message(),
                     "; see with nvidia-smi what it is, and whether another process holds it")}));
  }
}

}  // namespace banyan::doctor
