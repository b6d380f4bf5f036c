// Tries the ways that a member's data would take between this host and a few others.
#include <optional>

#include "base/status.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/packet_size.h"
#include "net/control/messages.h"
#include "net/member/member_runtime.h"
#include "net/probe/burst.h"
#include "net/probe/limits.h"
#include "net/wire/tree_part.h"

namespace banyan::doctor {
namespace {

Finding JudgePackets(const std::string& whom, const PacketSizes& sizes) {
  if (sizes.arrived == sizes.sent)
    return {"packet size", kOk, absl::StrCat(sizes.sent, " bytes reach ", whom)};
  return {
      "packet size", kFault,
      absl::StrCat("packets of ", sizes.sent, " bytes do not reach ", whom,
                   sizes.arrived > 0 ? absl::StrCat(", while those of ", sizes.arrived, " do") : "",
                   "; give the switches on the way the hosts' MTU, or lower the hosts' MTU")};
}

class PathChecker final : private net::Transport::Observer {
 public:
  PathChecker(const net::MemberOptions& options, net::MemberRuntime& runtime, Findings& findings)
      : options_(options), runtime_(runtime), context_(runtime.context()), findings_(findings) {
    transport().Observe(*this);
  }

  absl::Status Check() {
    BANYAN_ASSIGN_OR_RETURN(const proto::SchedulerMessage answer, Ask(""));
    if (const absl::Status node = net::FromProto(answer.paths().node_error()); !node.ok()) {
      findings_.push_back({"node", kFault, std::string(node.message())});
      return absl::OkStatus();
    }
    findings_.push_back(
        {"node", kOk, "the scheduler would take a member here as " + answer.paths().node()});
    if (answer.paths().paths().empty()) {
      findings_.push_back({"reach", kNote,
                           "no member is on another host; to test the way to one, start `banyan "
                           "server` there"});
    }
    for (const proto::CheckupPaths::Path& path : answer.paths().paths()) {
      CheckOutward(path);
      CheckInward(path.node());
    }
    return absl::OkStatus();
  }

 private:
  net::Transport& transport() { return context_.engines.front().transport; }

  absl::StatusOr<proto::SchedulerMessage> Ask(const std::string& trace_from) const {
    proto::ClientMessage request;
    proto::Checkup& checkup = *request.mutable_checkup();
    checkup.mutable_as_member()->set_node(context_.node);
    *checkup.mutable_as_member()->mutable_address() = context_.address;
    checkup.set_trace_from(trace_from);
    return net::AskScheduler(options_.scheduler, options_.key, options_.timeout, request);
  }

  void CheckOutward(const proto::CheckupPaths::Path& path) {
    const std::optional<net::DialTarget> target = net::DecodeTarget(path.target());
    if (!target) {
      findings_.push_back(
          {"reach", kFault, absl::StrCat(path.node(), ": ", path.error().message())});
      return;
    }
    const std::string whom = absl::StrCat(path.node(), " at ", target->address);
    const net::HostPort to = net::ParseHostPort(target->address).value_or(net::HostPort());
    const absl::StatusOr<PacketSizes> sizes = MeasurePacketSizes(to.host, to.port);
    if (!sizes.ok()) {
      findings_.push_back({"reach", kFault,
                           absl::StrCat("this host cannot connect to ", whom, ": ",
                                        sizes.status().message(), kReachRemedy)});
      return;
    }
    findings_.push_back({"reach", kOk, "this host connects to " + whom});
    findings_.push_back(JudgePackets(whom, *sizes));
    if (findings_.back().verdict == kOk) findings_.push_back(MeasureRate(path.node(), *target));
  }

  void CheckInward(const std::string& node) {
    const proto::DataAddress& own = context_.address;
    // A member looks up no names for a probe.
    if (net::BytesOfIp(own.host()).empty()) return;
    const absl::StatusOr<proto::SchedulerMessage> answer = Ask(node);
    const std::string way = absl::StrCat(" to this host's port ", own.port());
    if (!answer.ok()) {
      findings_.push_back({"reach", kWarning, "the member on " + node + " does not answer"});
    } else if (answer->has_outcome()) {
      findings_.push_back(
          {"reach", kFault,
           absl::StrCat(node, " cannot connect to a member here: ", answer->outcome().message())});
    } else if (answer->probed().traces().empty() || !answer->probed().traces(0).has_routers()) {
      findings_.push_back(
          {"reach", kFault, absl::StrCat(node, " cannot connect", way, kReachRemedy)});
    } else {
      findings_.push_back({"reach", kOk, absl::StrCat(node, " connects", way)});
    }
  }

  Finding MeasureRate(const std::string& node, net::DialTarget target) {
    target.flows = kBurstFlows;
    proto::Probe order;
    order.mutable_burst()->set_target(net::EncodeTarget(target));
    order.mutable_burst()->set_duration_us(absl::ToInt64Microseconds(net::kMaxBurst));
    proto::Probed result;
    burst_.emplace(
        transport(), context_.engines.front().pool, order,
        [&](proto::Probed answer) { result = std::move(answer); }, net::MonotonicNow());
    net::Carrier carrier;
    runtime_.RunAlone([&](absl::Time now) {
      const std::optional<absl::Time> wake = burst_->Advance(now);
      if (!wake || !result.ready()) return wake;
      result.set_ready(false);
      carrier = burst_->carrier();
      burst_->Go(order.ticket(), now);
      return burst_->Advance(now);
    });
    burst_.reset();
    if (result.rate_bps() == 0)
      return {"rate", kWarning, "too little reached " + node + " to tell"};
    std::string text = absl::StrCat(
        FormatRate(Rate::BitsPerSecond(result.rate_bps())), " to ", node, " over ", carrier.name(),
        result.busy() ? ", which one thread or a long round trip may have limited" : "");
    if (carrier.why_tcp.empty()) return {"rate", kOk, text};
    return {"rate", kWarning, absl::StrCat(text, ", and not RDMA: ", carrier.why_tcp)};
  }

  memory::Payload Place(net::ConnectionId /*connection*/, const net::FrameHeader& header) override {
    return context_.engines.front().pool.Take(header.payload_bytes);
  }
  void OnFrame(net::ConnectionId connection, net::Frame frame) override {
    if (burst_) burst_->OnAck(connection, frame);
  }
  void OnBroken(net::ConnectionId /*connection*/, const absl::Status& /*cause*/) override {}

  static constexpr uint32_t kBurstFlows = 4;
  static constexpr std::string_view kReachRemedy =
      "; give both --interface on a network that joins them, or open a range of ports in the "
      "firewall and give it to --listen";

  const net::MemberOptions& options_;
  net::MemberRuntime& runtime_;
  const net::MemberContext context_;
  Findings& findings_;
  std::optional<net::BurstSender> burst_;
};

}  // namespace

void CheckPaths(const net::MemberOptions& options, const std::string& scheduler_ip,
                Findings& findings) {
  const uint16_t port = net::ParseHostPort(options.scheduler).value_or(net::HostPort()).port;
  if (!net::IsLoopback(scheduler_ip)) {
    const absl::StatusOr<PacketSizes> sizes =
        MeasurePacketSizes(scheduler_ip, port != 0 ? port : net::kDefaultSchedulerPort);
    if (sizes.ok()) findings.push_back(JudgePackets("the scheduler", *sizes));
  }
  const auto runtime = net::MemberRuntime::Connect(options.WithOneEngine());
  const absl::Status status =
      runtime.ok() ? PathChecker(options, **runtime, findings).Check() : runtime.status();
  if (!status.ok())
    findings.push_back({"reach", kWarning, absl::StrCat("not tested: ", status.message())});
}

}  // namespace banyan::doctor
