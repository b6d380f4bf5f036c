#include "net/forwarding/kernel_plane.h"

#include <net/if.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>

#include "absl/strings/str_replace.h"
#include "net/forwarding/libbpf.h"
#include "net/forwarding/maps.h"
#include "net/forwarding/port_settings.h"
#include "net/io/descriptor.h"
#include "net/io/links.h"
#include "net/multicast/format.h"

namespace banyan::net {
namespace {

// A filter outlives its process. The next relay finds it by these numbers, and spares all others.
constexpr uint32_t kFilterHandle = 0xba59;
constexpr uint32_t kFilterPriority = 89;

constexpr std::array<std::string_view, kPlaneOutcomes> kOutcomeNames = {
    "replicated", "not_admitted", "malformed", "off_route", "absent_port", "expired"};

// An abstract socket's name belongs to its network namespace, and ends with its process.
absl::StatusOr<Descriptor> ClaimNamespace() {
  const sockaddr_un name{AF_UNIX, "\0banyan-forwarding"};
  Descriptor claim(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (bind(claim.get(), reinterpret_cast<const sockaddr*>(&name), sizeof name) == 0) return claim;
  if (errno != EADDRINUSE) return SystemError("cannot make a socket");
  return absl::AlreadyExistsError("another relay forwards in this machine's kernel");
}

absl::Status Refusal(std::string_view what, int error) {
  const std::string warnings = Libbpf::TakeWarnings();
  const std::string cause = absl::StrCat(what, ": ", std::strerror(error));
  if (error == EPERM) {
    return absl::PermissionDeniedError(
        cause + "; it needs root, or CAP_BPF with CAP_NET_ADMIN, outside any user namespace");
  }
  return absl::FailedPreconditionError(
      absl::StrCat(cause, "; it needs Linux 5.6 or later, with the clsact qdisc and cls_bpf. ",
                   absl::StrReplaceAll(warnings, {{"\n", " "}})));
}

void DetachEverywhere(const Libbpf& bpf) {
  for (const NetworkLink& link : NetworkLinks().value_or(std::vector<NetworkLink>())) {
    const Libbpf::TcHook hook{.interface = link.index};
    const Libbpf::TcOptions filter{.handle = kFilterHandle, .priority = kFilterPriority};
    bpf.detach(&hook, &filter);
  }
  Libbpf::TakeWarnings();
}

class KernelPlane final : public ForwardingPlane {
 public:
  KernelPlane(const Libbpf& bpf, Descriptor claim) : bpf_(bpf), claim_(std::move(claim)) {}

  // The qdiscs stay, since others may have put filters on them.
  ~KernelPlane() override {
    DetachEverywhere(bpf_);
    bpf_.close(object_);
  }

  absl::Status Load() {
    DetachEverywhere(bpf_);
    object_ = bpf_.open(ReplicatorObject().data(), ReplicatorObject().size(), nullptr);
    if (object_ == nullptr) return Refusal("libbpf cannot read the BPF program", errno);
    if (const int result = bpf_.load(object_); result < 0)
      return Refusal("the kernel does not take the BPF program", -result);
    BANYAN_RETURN_IF_ERROR(Put("own_id", uint32_t{0}, uint32_t{id_}));
    BANYAN_ASSIGN_OR_RETURN(std::vector<NetworkLink> links, NetworkLinks());
    std::erase_if(links,
                  [](const NetworkLink& link) { return !link.loopback && !CanBePort(link); });
    std::ranges::stable_partition(links, &NetworkLink::loopback);
    for (const NetworkLink& link : links) BANYAN_RETURN_IF_ERROR(PortOf(link).status());
    return absl::OkStatus();
  }

  uint16_t id() const override { return id_; }

  absl::StatusOr<Way> WayTo(const std::string& ip) override {
    BANYAN_ASSIGN_OR_RETURN(const NetworkLink link, LinkToward(ip));
    if (!CanBePort(link)) {
      return absl::FailedPreconditionError(
          absl::StrCat("the route to ", ip, " is on ", link.name, ", which is no Ethernet port"));
    }
    BANYAN_ASSIGN_OR_RETURN(const uint32_t port, PortOf(link));
    return Way{port, link.mtu};
  }

  absl::StatusOr<Admission> Admit(uint32_t port, const std::string& sender_ip) override {
    BANYAN_ASSIGN_OR_RETURN(const in_addr sender, ParseIpv4(sender_ip));
    const PlaneAdmission key{static_cast<uint32_t>(ports_.at(port).index), sender.s_addr};
    const auto known = admissions_.find({key.interface, key.sender});
    if (known != admissions_.end()) return known->second.lock();
    BANYAN_RETURN_IF_ERROR(Put("admitted", key, port));
    Admission admission(this, [this, key](void* /*plane*/) {
      const std::lock_guard lock(releasing_);
      bpf_.erase(Map("admitted"), &key);
      admissions_.erase({key.interface, key.sender});
    });
    admissions_[{key.interface, key.sender}] = admission;
    return admission;
  }

  // Everything but the ports' names is read back from the kernel.
  State state() const override {
    State state;
    for (const NetworkLink& port : ports_) state.ports.push_back(port.name);
    PlaneAdmission key{};
    for (const void* last = nullptr; bpf_.next_key(Map("admitted"), last, &key) == 0; last = &key)
      ++state.admissions;
    std::vector<uint64_t> by_cpu(std::max(bpf_.possible_cpus(), 0));
    for (uint32_t outcome = 0; outcome < kPlaneOutcomes && !by_cpu.empty(); ++outcome) {
      if (bpf_.lookup(Map("packets"), &outcome, by_cpu.data()) != 0) continue;
      state.packets.emplace_back(kOutcomeNames[outcome], std::reduce(by_cpu.begin(), by_cpu.end()));
    }
    return state;
  }

 private:
  static bool CanBePort(const NetworkLink& link) { return link.ethernet && !link.enslaved; }

  int Map(const char* name) const { return bpf_.map_descriptor(object_, name); }

  template <typename Key, typename Value>
  absl::Status Put(const char* map, const Key& key, const Value& value) {
    if (bpf_.update(Map(map), &key, &value, 0) == 0) return absl::OkStatus();
    return SystemError(absl::StrCat("cannot add to the BPF map ", map));
  }

  // An interface may have come, or changed its address, since the start.
  absl::StatusOr<uint32_t> PortOf(const NetworkLink& link) {
    auto number = static_cast<uint32_t>(std::ranges::find(ports_, link.index, &NetworkLink::index) -
                                        ports_.begin());
    if (number == ports_.size()) {
      BANYAN_ASSIGN_OR_RETURN(number, AddPort(link));
    }
    PlanePort port{.interface = static_cast<uint32_t>(link.index)};
    std::ranges::copy(link.mac, port.mac);
    BANYAN_RETURN_IF_ERROR(Put("ports", number, port));
    return number;
  }

  // Reuses the number of an interface that has been deleted, if there is one.
  absl::StatusOr<uint32_t> AddPort(const NetworkLink& link) {
    const auto deleted = [](const NetworkLink& port) {
      std::array<char, IF_NAMESIZE> name{};
      return if_indextoname(port.index, name.data()) == nullptr && errno == ENXIO;
    };
    const auto number =
        static_cast<uint32_t>(std::ranges::find_if(ports_, deleted) - ports_.begin());
    if (number >= kMaxPorts) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a switch may have ", kMaxPorts - 1, " Ethernet interfaces at most"));
    }
    BANYAN_RETURN_IF_ERROR(Attach(link));
    if (number == ports_.size()) ports_.emplace_back();
    ports_[number] = link;
    settings_.erase(number);
    if (!link.loopback) settings_.try_emplace(number, link.name);
    return number;
  }

  absl::Status Attach(const NetworkLink& link) {
    Libbpf::TcHook hook{.interface = link.index};
    Libbpf::TcOptions filter{
        .program = bpf_.program_descriptor(bpf_.find_program(object_, "banyan")),
        .flags = Libbpf::TcOptions::kReplace,
        .handle = kFilterHandle,
        .priority = kFilterPriority};
    int result = bpf_.create_hook(&hook);
    if (result == 0 || result == -EEXIST) {
      Libbpf::TakeWarnings();
      result = bpf_.attach(&hook, &filter);
    }
    return result == 0 ? absl::OkStatus()
                       : Refusal("cannot put the BPF program on " + link.name, -result);
  }

  const Libbpf bpf_;
  const Descriptor claim_;
  // The scheduler keeps two planes that happen to have the same id out of one header.
  const uint16_t id_ = static_cast<uint16_t>(std::random_device()());
  Libbpf::Object* object_ = nullptr;
  std::vector<NetworkLink> ports_;  // The ports are indexed by number.
  std::map<uint32_t, PortSettings> settings_;
  std::map<std::pair<uint32_t, uint32_t>, std::weak_ptr<void>> admissions_;
  // Several engines may close trees at once. They open them during a pause.
  std::mutex releasing_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ForwardingPlane>> LoadKernelPlane() {
  const absl::StatusOr<Libbpf> bpf = Libbpf::Load();
  if (!bpf.ok()) return WithContext(bpf.status(), "it needs libbpf 1.0 or later (Debian: libbpf1)");
  BANYAN_ASSIGN_OR_RETURN(Descriptor claim, ClaimNamespace());
  auto plane = std::make_unique<KernelPlane>(*bpf, std::move(claim));
  BANYAN_RETURN_IF_ERROR(plane->Load());
  return plane;
}

void RemoveStaleKernelPlane() {
  const absl::StatusOr<Libbpf> bpf = Libbpf::Load();
  if (!bpf.ok()) return;
  if (const absl::StatusOr<Descriptor> claim = ClaimNamespace(); claim.ok()) DetachEverywhere(*bpf);
}

}  // namespace banyan::net
