#include "net/engine/junction.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace banyan::net {
namespace {

// One source's gaps wait this long for its siblings to report the same.
constexpr absl::Duration kMergeTime = absl::Milliseconds(2);

std::vector<Port> PortsIn(const TreePart& part, uint32_t multicast) {
  std::vector<Port> ports;
  for (size_t child = 0; child < part.children.size(); ++child) {
    if (part.children[child].multicast == multicast) ports.push_back(child + 1);
  }
  return ports;
}

// A multicast's addresses are IPv4.
std::string IpAt(const TreePart& part, Port port) {
  const std::string& address = part.children[port - 1].target.address;
  return address.substr(0, address.rfind(':'));
}

}  // namespace

Junction::Junction(const Setup& setup, uint32_t index)
    : setup_(setup),
      multicast_(setup.part.multicasts[index]),
      ports_(PortsIn(setup.part, index)),
      sources_(ports_.size() + (multicast_.receiver ? 1 : 0),
               Source{.credit = std::vector<uint64_t>(setup.part.booked_lanes())}),
      unrouted_(sources_.size()),
      credits_(setup.part.booked_lanes(), Credit{Tally<uint64_t>(sources_.size())}),
      taken_(sources_.size()),
      seen_(sources_.size()) {}

absl::Status Junction::Open(const MulticastContext& context, const ClusterKey& key) {
  const TreePart& part = setup_.part;
  const bool replicates = ports_.size() > (multicast_.starts_here() ? 1 : 0);
  if (context.network == nullptr || (replicates && context.plane == nullptr))
    return absl::FailedPreconditionError("it has no datagram socket or forwarding plane");
  if (context.plane != nullptr) BANYAN_RETURN_IF_ERROR(OpenPorts(*context.plane));
  for (const Port port : ports_) setup_.host.OnCarried(port, 0);

  Seal seal(key, multicast_.salt);
  const uint16_t group = seal.group();
  if (multicast_.starts_here()) {
    BANYAN_ASSIGN_OR_RETURN(auto outlet,
                            context.network->Open(group, multicast_.sender_ip,
                                                  own_switch_ ? "" : IpAt(part, ports_.front())));
    sender_.emplace(std::move(seal), std::move(outlet), part.window_bytes, part.booked_lanes(),
                    setup_.usage);
  } else if (multicast_.receiver) {
    const uint32_t number = *multicast_.receiver;
    MulticastReceiver& receiver =
        receiver_.emplace(std::move(seal), number, part.window_bytes, setup_.pool, setup_.usage);
    const auto take = [&receiver, &host = setup_.host](std::string_view datagram) {
      receiver.OnDatagram(datagram);
      host.OnDatagram();
    };
    BANYAN_ASSIGN_OR_RETURN(inlet_, context.network->Join(group, multicast_.parent_ip, take));
    receiver.set_room(inlet_->room());
    OnRoute(ports_.size(),
            {.receivers = IndexSet::Of(number), .mtu = inlet_->mtu(), .room = inlet_->room()});
  }
  return absl::OkStatus();
}

absl::Status Junction::OpenPorts(ForwardingPlane& plane) {
  MulticastRoute::Switch own{.id = plane.id(), .in_port = kOwnPort};
  const auto port_to = [&](const std::string& ip) -> absl::StatusOr<uint32_t> {
    BANYAN_ASSIGN_OR_RETURN(const ForwardingPlane::Way way, plane.WayTo(ip));
    route_.mtu = std::min(route_.mtu, way.mtu);
    return way.port;
  };
  if (!multicast_.starts_here()) {
    BANYAN_ASSIGN_OR_RETURN(own.in_port, port_to(multicast_.parent_ip));
  }
  for (const Port child : ports_) {
    BANYAN_ASSIGN_OR_RETURN(const uint32_t port, port_to(IpAt(setup_.part, child)));
    if (port == own.in_port) {
      return absl::FailedPreconditionError(
          absl::StrCat("its routes to ", setup_.part.parent_label, " and to ",
                       setup_.part.children[child - 1].label, " are on the same interface"));
    }
    own.branches.push_back({port});
  }
  if (multicast_.receiver) own.branches.push_back({kOwnPort});
  BANYAN_ASSIGN_OR_RETURN(admission_, plane.Admit(own.in_port, multicast_.sender_ip));
  own_switch_ = std::move(own);
  return absl::OkStatus();
}

bool Junction::Diverts(Port port, const Frame& frame) const {
  return frame.header.lane < credits_.size() &&
         (port == kParentPort ? receiver_ && frame.header.type == FrameType::kCredit
                              : sender_ && frame.follows_chunks());
}

void Junction::Divert(Frame frame) {
  if (sender_) return sender_->Add(std::move(frame));
  OnCredit(ports_.size(), frame.header).IgnoreError();  // Only a sender's junction can fail here.
}

bool Junction::Takes(Port port, const Frame& frame) const {
  const FrameType type = frame.header.type;
  if (port == kParentPort) return type == FrameType::kMark;
  return type == FrameType::kRoute || type == FrameType::kReceipt ||
         (type == FrameType::kCredit && frame.header.lane < credits_.size());
}

absl::Status Junction::Receive(Port port, const Frame& frame) {
  if (port == kParentPort) {
    SendMark({frame.header.position, frame.header.value});
    return absl::OkStatus();
  }
  const size_t source = std::ranges::lower_bound(ports_, port) - ports_.begin();
  if (sources_[source].routed == (frame.header.type == FrameType::kRoute))
    return ProtocolError("a multicast's route must come first, and once");
  if (frame.header.type == FrameType::kCredit) return OnCredit(source, frame.header);
  if (frame.header.type == FrameType::kRoute) {
    BANYAN_ASSIGN_OR_RETURN(const MulticastRoute below,
                            MulticastRoute::Decode(frame.payload.view()));
    OnRoute(source, below);
  } else {
    BANYAN_ASSIGN_OR_RETURN(const Receipt receipt, Receipt::Decode(frame.payload.view()));
    OnReceipt(source, receipt);
  }
  return absl::OkStatus();
}

void Junction::OnRoute(size_t source, const MulticastRoute& below) {
  sources_[source].routed = true;
  route_.Merge(below);
  if (own_switch_) own_switch_->branches[source].receivers = below.receivers;
  if (--unrouted_ > 0) return;
  MulticastRoute whole = std::exchange(route_, {});
  if (own_switch_) whole.switches.insert(whole.switches.begin(), *own_switch_);
  if (!sender_) {
    setup_.host.SendOnStream(kParentPort,
                             {{.type = FrameType::kRoute}, {}, setup_.pool.Copy(whole.Encode())});
  } else if (const absl::Status status = sender_->Start(std::move(whole)); !status.ok()) {
    setup_.host.OnUnusable(status);
  }
}

absl::Status Junction::OnCredit(size_t source, const FrameHeader& header) {
  Credit& credit = credits_[header.lane];
  uint64_t& own = sources_[source].credit[header.lane];
  own += header.value;
  const std::optional<uint64_t> least = credit.least.Report(source, own);
  if (!least) return absl::OkStatus();
  Frame merged{header};
  merged.header.value = static_cast<uint32_t>(*least - std::exchange(credit.passed_on, *least));
  if (sender_) return setup_.node.Receive(ports_.front(), std::move(merged));
  setup_.host.SendOnStream(kParentPort, std::move(merged));
  return absl::OkStatus();
}

void Junction::OnReceipt(size_t source, const Receipt& receipt) {
  Source& from = sources_[source];
  if (source < ports_.size() && receipt.seen > from.seen)
    setup_.host.OnCarried(ports_[source], receipt.seen - std::exchange(from.seen, receipt.seen));
  const std::optional<uint64_t> taken = taken_.Report(source, receipt.taken);
  const std::optional<uint64_t> seen = seen_.Report(source, receipt.seen);
  receipt_.taken = taken.value_or(receipt_.taken);
  receipt_.seen = seen.value_or(receipt_.seen);
  has_news_ |= taken || seen;
  for (const auto& [end, gap] : receipt.gaps.by_end()) receipt_.gaps.Add(gap.range, gap.receivers);
  if (!receipt.gaps.empty() && !std::exchange(from.has_gaps, true)) ++with_gaps_;
}

absl::Time Junction::PassReceiptOn(absl::Time now) {
  if (with_gaps_ > 0 && !gaps_due_) gaps_due_ = now + kMergeTime;
  const bool with_gaps = gaps_due_ && (now >= *gaps_due_ || with_gaps_ == sources_.size());
  if (std::exchange(has_news_, false) || with_gaps) {
    Receipt receipt{receipt_.taken, receipt_.seen};
    if (with_gaps) {
      std::swap(receipt.gaps, receipt_.gaps);
      gaps_due_.reset();
      with_gaps_ = 0;
      for (Source& source : sources_) source.has_gaps = false;
    }
    if (sender_) {
      sender_->OnReceipt(receipt);
    } else {
      setup_.host.SendOnStream(
          kParentPort, {{.type = FrameType::kReceipt}, {}, setup_.pool.Copy(receipt.Encode())});
    }
  }
  return gaps_due_.value_or(absl::InfiniteFuture());
}

void Junction::SendMark(const Mark& mark) {
  if (receiver_) receiver_->OnMark(mark);
  FrameHeader header{.type = FrameType::kMark, .position = mark.sent};
  header.value = mark.unfinished;
  for (const Port port : ports_) setup_.host.SendOnStream(port, {header});
}

std::optional<Frame> Junction::TakeFrame() {
  if (!receiver_) return std::nullopt;
  const Frame* next = receiver_->Peek();
  if (next == nullptr || !setup_.node.HasStarted(*next)) return std::nullopt;
  return receiver_->Take();
}

absl::Time Junction::Pump(absl::Time now) {
  absl::Time wake = absl::InfiniteFuture();
  if (receiver_) {
    const std::optional<Receipt> receipt = receiver_->Advance(now);
    wake = receiver_->due();
    if (receiver_->starved()) {
      setup_.host.OnUnusable(
          absl::UnavailableError(absl::StrCat("nothing of use comes from ", multicast_.sender_ip,
                                              " to its UDP port ", int{kMulticastUdpPort})));
    }
    if (receipt) OnReceipt(ports_.size(), *receipt);
  }
  wake = std::min(wake, PassReceiptOn(now));
  if (!sender_) return wake;
  const absl::StatusOr<absl::Time> next =
      sender_->Pump(setup_.node.down_rate().value_or(setup_.part.rate), now);
  if (!next.ok()) {
    setup_.host.OnUnusable(next.status());
    return wake;
  }
  const std::optional<Mark> mark = sender_->TakeMark(now);
  wake = std::min({wake, *next, sender_->mark_due()});
  if (mark) SendMark(*mark);
  return wake;
}

}  // namespace banyan::net
