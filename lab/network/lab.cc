#include "lab/network/lab.h"

#include <sched.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <array>
#include <functional>
#include <sstream>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/text.h"
#include "lab/network/bridging.h"
#include "lab/network/delay_line.h"
#include "lab/network/enclosure.h"
#include "lab/network/forwarding.h"
#include "lab/network/iproute.h"
#include "lab/network/names.h"
#include "lab/network/nodes.h"
#include "lab/network/wiring.h"
#include "net/io/descriptor.h"
#include "net/io/listen_options.h"
#include "planning/topology/file_lines.h"
#include "planning/topology/input_file.h"
#include "planning/topology/topology_file.h"

namespace banyan::lab {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(120);
constexpr absl::Duration kPause = absl::Milliseconds(10);

std::string StateFile(std::string_view name) { return absl::StrCat(kStateFolder, "/", name); }

absl::Status Await(const std::function<bool()>& condition, std::string_view failure) {
  for (absl::Duration waited; !condition(); waited += kPause) {
    if (waited > kPatience) {
      return absl::DeadlineExceededError(
          absl::StrCat(failure, " within ", absl::FormatDuration(kPatience)));
    }
    absl::SleepFor(kPause);
  }
  return absl::OkStatus();
}

// The file has one byte for each link.
absl::Status SaveLinkStates(const planning::Topology& topology) {
  std::string states;
  for (const planning::Link& link : topology.links()) states += static_cast<char>(link.state);
  return net::WriteFile(StateFile("links"), states);
}

absl::Status LoadLinkStates(planning::Topology& topology) {
  BANYAN_ASSIGN_OR_RETURN(const std::string states, planning::ReadInputFile(StateFile("links")));
  if (states.size() != topology.links().size()) {
    return absl::DataLossError("the lab's files have been changed; start a new lab");
  }
  for (planning::LinkId id = 0; id < states.size(); ++id) {
    topology.SetLinkState(id, static_cast<planning::LinkState>(states[id]));
  }
  return absl::OkStatus();
}

absl::Status Wire(const LabPlan& plan, const Iproute& iproute) {
  const planning::Topology& topology = plan.topology;
  BANYAN_RETURN_IF_ERROR(iproute.Ip(HubScript(topology)));
  const std::vector<ForwardingTable> tables = ForwardingTables(topology);
  for (planning::NodeId node = 0; node < tables.size(); ++node) {
    std::string shapes;
    for (planning::LinkId id = 0; id < topology.links().size(); ++id) {
      const planning::Link& link = topology.links()[id];
      if (link.a == node || link.b == node) shapes += ShapeScript(id, link.rate);
    }
    const auto wire = [&] {
      BANYAN_RETURN_IF_ERROR(iproute.Ip(
          LinksScript(topology, node) +
          (plan.bridged ? BridgeScript(topology, node)
                        : AddressesScript(topology, node) +
                              absl::StrJoin(RouteCommands(topology, node, tables[node]), ""))));
      return iproute.Tc(shapes);
    };
    BANYAN_RETURN_IF_ERROR(InNode(node, wire));
  }
  return absl::OkStatus();
}

absl::Status AtBothEnds(const planning::Link& link, const std::function<absl::Status()>& action) {
  BANYAN_RETURN_IF_ERROR(InNode(link.a, action));
  return InNode(link.b, action);
}

// Parses /proc/net/dev, whose lines are "name:", eight numbers received, and eight sent.
absl::Status ReadSent(std::string_view devices, planning::LinkId link, LinkCounters& counters) {
  const std::string label = LinkInterface(link) + ":";
  const size_t start = devices.find(label);
  if (start == std::string::npos) {
    return absl::NotFoundError(absl::StrCat("the interface ", LinkInterface(link), " is gone"));
  }
  devices.remove_prefix(start + label.size());
  std::istringstream numbers(std::string(devices.substr(0, devices.find('\n'))));
  std::array<uint64_t, 8> received{};
  for (uint64_t& number : received) numbers >> number;
  numbers >> counters.bytes >> counters.packets;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LabPlan> LabPlan::Load(const std::string& path, bool bridged) {
  LabPlan plan{.bridged = bridged};
  BANYAN_ASSIGN_OR_RETURN(plan.text, planning::ReadInputFile(path));
  BANYAN_ASSIGN_OR_RETURN(plan.topology, planning::ParseTopology(plan.text, path));
  const planning::Topology& topology = plan.topology;
  if (topology.nodes().size() > kMaxLabNodes || topology.links().size() > kMaxLabLinks) {
    return Invalid(path, " has ", Counted(topology.nodes().size(), "node"), " and ",
                   Counted(topology.links().size(), "link"), "; a lab takes at most ", kMaxLabNodes,
                   " and ", kMaxLabLinks);
  }
  for (const planning::Link& link : topology.links()) {
    BANYAN_RETURN_IF_ERROR(WithContext(Lab::CheckRate(link.rate), path));
  }
  const size_t blocked = bridged ? BlockLoops(plan.topology).size() : 0;
  if (blocked > 0) {
    Log(absl::StrCat("bridges must form no loop, so the lab does without ",
                     Counted(blocked, "link")));
    plan.text = planning::TopologyText(plan.topology);
    // Other processes number the links as they read them.
    BANYAN_ASSIGN_OR_RETURN(plan.topology, planning::ParseTopology(plan.text, path));
  }
  return plan;
}

Lab::Lab(planning::Topology topology, bool bridged)
    : topology_(std::move(topology)), bridged_(bridged) {
  for (planning::NodeId node = 0; node < topology_.nodes().size(); ++node) {
    namespace_files_.push_back(NamespaceFile(node));
    host_names_.push_back(LabHostName(topology_, node));
  }
}

absl::StatusOr<Lab> Lab::Create(const LabPlan& plan) {
  BANYAN_ASSIGN_OR_RETURN(const Iproute iproute, Iproute::Find());
  BANYAN_RETURN_IF_ERROR(EnterNewEnclosure());
  if (mkdir(std::string(kStateFolder).c_str(), 0700) != 0) {
    return net::SystemError(absl::StrCat("cannot make ", kStateFolder));
  }
  Lab lab(plan.topology, plan.bridged);
  if (plan.bridged) BANYAN_RETURN_IF_ERROR(net::WriteFile(StateFile("bridged"), ""));
  BANYAN_RETURN_IF_ERROR(net::WriteFile(TopologyFile(), plan.text));
  BANYAN_RETURN_IF_ERROR(SaveLinkStates(plan.topology));
  BANYAN_RETURN_IF_ERROR(WithNamespaceAdvice(CreateNodes(plan.topology)));
  BANYAN_RETURN_IF_ERROR(Wire(plan, iproute));
  BANYAN_RETURN_IF_ERROR(lab.WriteHostsFile());
  return lab;
}

absl::StatusOr<Lab> Lab::Open(std::optional<pid_t> process) {
  if (process) BANYAN_RETURN_IF_ERROR(JoinEnclosure(*process));
  if (access(std::string(kStateFolder).c_str(), F_OK) != 0) {
    return Invalid(
        "this is not inside a lab: start one with `banyan lab shell`, or name a running "
        "one with --lab PID");
  }
  BANYAN_RETURN_IF_ERROR(Await([] { return access(StateFile("variables").c_str(), F_OK) == 0; },
                               "the lab did not come up"));
  BANYAN_ASSIGN_OR_RETURN(planning::Topology topology, planning::LoadTopology(TopologyFile()));
  return Lab(std::move(topology), access(StateFile("bridged").c_str(), F_OK) == 0);
}

std::string Lab::TopologyFile() { return StateFile("topology.yaml"); }

// Launchers and PyTorch look up their own host's name, and each other's.
absl::Status Lab::WriteHostsFile() const {
  std::string hosts = "127.0.0.1 localhost\n";
  for (planning::NodeId node = 0; node < host_names_.size(); ++node) {
    absl::StrAppend(&hosts, DataAddress(node), " ", host_names_[node], "\n", ControlAddress(node),
                    " ", host_names_[node], ".control\n");
  }
  const absl::StatusOr<std::string> machines = planning::ReadInputFile("/etc/hosts");
  if (!machines.ok()) return absl::OkStatus();  // There is no file to mount over.
  BANYAN_RETURN_IF_ERROR(net::WriteFile(StateFile("hosts"), hosts + *machines));
  if (mount(StateFile("hosts").c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr) != 0) {
    return net::SystemError("cannot mount the lab's /etc/hosts");
  }
  return absl::OkStatus();
}

std::string Lab::InterfacesOf(planning::NodeId node) const {
  std::vector<std::string> names;
  for (const Card& card : bridged_ ? std::vector<Card>() : CardsIn(topology_)) {
    if (card.host == node) names.push_back(card.address + "/32");
  }
  if (names.empty() || names.size() > net::kMaxTcpCards) return DataAddress(node) + "/32";
  return absl::StrJoin(names, ",");
}

bool Lab::Enter(planning::NodeId node) const {
  const net::Descriptor file(open(namespace_files_[node].c_str(), O_RDONLY | O_CLOEXEC));
  return file.get() >= 0 && setns(file.get(), CLONE_NEWNET) == 0 && unshare(CLONE_NEWUTS) == 0 &&
         sethostname(host_names_[node].data(), host_names_[node].size()) == 0;
}

absl::Status Lab::Publish(const Variables& variables) {
  std::string entries;
  for (const auto& [name, value] : variables) {
    absl::StrAppend(&entries, name, "=", value);
    entries += '\0';
  }
  BANYAN_RETURN_IF_ERROR(net::WriteFile(StateFile("draft"), entries));
  if (rename(StateFile("draft").c_str(), StateFile("variables").c_str()) != 0) {
    return net::SystemError("cannot save the lab's variables");
  }
  return absl::OkStatus();
}

absl::StatusOr<Lab::Variables> Lab::Published() {
  BANYAN_ASSIGN_OR_RETURN(const std::string entries,
                          planning::ReadInputFile(StateFile("variables")));
  Variables variables;
  for (const std::string_view entry : absl::StrSplit(entries, '\0', absl::SkipEmpty())) {
    const size_t equals = entry.find('=');
    variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return variables;
}

absl::Status Lab::CheckRate(Rate rate) {
  if (rate >= kMinLabRate) return absl::OkStatus();
  return Invalid("a lab's links run at ", FormatRate(kMinLabRate), " or more, not ",
                 FormatRate(rate));
}

absl::Status Lab::SetRate(planning::LinkId link, Rate rate) const {
  BANYAN_RETURN_IF_ERROR(CheckRate(rate));
  BANYAN_ASSIGN_OR_RETURN(const Iproute iproute, Iproute::Find());
  return AtBothEnds(topology_.links()[link], [&] { return iproute.Tc(ShapeScript(link, rate)); });
}

absl::Status Lab::SetDelay(planning::LinkId link, absl::Duration delay) const {
  if (bridged_) return Invalid("only a routed lab has delays; start it without --bridged");
  BANYAN_ASSIGN_OR_RETURN(const Iproute iproute, Iproute::Find());
  return AtBothEnds(topology_.links()[link], [&] { return DelayArrivals(link, delay, iproute); });
}

absl::Status Lab::SetUp(planning::LinkId link, bool up) const {
  if (bridged_ && topology_.links()[link].state != planning::LinkState::kUp)
    return Invalid("that link is no part of the bridges' spanning tree");
  BANYAN_ASSIGN_OR_RETURN(const Iproute iproute, Iproute::Find());
  BANYAN_ASSIGN_OR_RETURN(const net::Descriptor lock, net::Descriptor::Open(StateFile("links")));
  BANYAN_RETURN_IF_ERROR(Await([&] { return flock(lock.get(), LOCK_EX | LOCK_NB) == 0; },
                               "another change to a link did not finish"));
  planning::Topology now = topology_;
  BANYAN_RETURN_IF_ERROR(LoadLinkStates(now));
  const planning::Topology old = now;
  const std::vector<ForwardingTable> before = ForwardingTables(old);
  now.SetLinkState(link, up ? planning::LinkState::kUp : planning::LinkState::kDown);
  const std::vector<ForwardingTable> after = ForwardingTables(now);
  BANYAN_RETURN_IF_ERROR(
      AtBothEnds(now.links()[link], [&] { return iproute.Ip(LinkStateScript(link, up)); }));
  for (planning::NodeId node = 0; !bridged_ && node < after.size(); ++node) {
    const std::vector<std::string> had = RouteCommands(old, node, before[node]);
    const std::vector<std::string> wanted = RouteCommands(now, node, after[node]);
    std::string script;
    for (size_t index = 0; index < wanted.size(); ++index) {
      if (wanted[index] != had[index]) script += wanted[index];
    }
    BANYAN_RETURN_IF_ERROR(InNode(node, [&] { return iproute.Ip(script); }));
  }
  return SaveLinkStates(now);
}

absl::StatusOr<std::vector<LinkCounters>> Lab::Counters() const {
  std::vector<std::string> devices(topology_.nodes().size());
  for (planning::NodeId node = 0; node < devices.size(); ++node) {
    BANYAN_RETURN_IF_ERROR(InNode(node, [&]() -> absl::Status {
      BANYAN_ASSIGN_OR_RETURN(devices[node], planning::ReadInputFile("/proc/self/net/dev"));
      return absl::OkStatus();
    }));
  }
  std::vector<LinkCounters> all;
  for (planning::LinkId id = 0; id < topology_.links().size(); ++id) {
    const planning::Link& link = topology_.links()[id];
    for (const planning::NodeId from : {link.a, link.b}) {
      LinkCounters counters{.from = from, .to = OtherEnd(link, from)};
      BANYAN_RETURN_IF_ERROR(ReadSent(devices[from], id, counters));
      all.push_back(counters);
    }
  }
  return all;
}

}  // namespace banyan::lab
