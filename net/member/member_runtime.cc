#include "net/member/member_runtime.h"

#include <asio/io_context.hpp>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "net/io/links.h"
#include "net/io/signals_blocked.h"
#include "net/probe/trace.h"

namespace banyan::net {

namespace {

proto::DataAddress::Card DescribeCard(const ChosenPort& chosen) {
  constexpr size_t kMaxRoutes = 64;
  proto::DataAddress::Card card;
  card.set_name(chosen.port.name());
  card.set_ip(chosen.interface.ip);
  card.set_prefix_bits(chosen.interface.prefix_bits);
  card.set_infiniband(chosen.port.infiniband);
  card.set_slot(chosen.slot);
  card.set_slots(chosen.slots);
  if (chosen.port.infiniband) return card;
  std::vector<std::string> routes = RoutesThrough(chosen.interface);
  // This many routes come from a routing daemon, which knows the whole fabric.
  if (routes.size() > kMaxRoutes) routes = {"0.0.0.0/0", "::/0"};
  card.mutable_routes()->Assign(routes.begin(), routes.end());
  return card;
}

}  // namespace

MemberRuntime::MemberRuntime(MemberOptions options) : options_(std::move(options)) {}

absl::StatusOr<std::unique_ptr<MemberRuntime>> MemberRuntime::Connect(const MemberOptions& options,
                                                                      const std::stop_token& stop) {
  std::unique_ptr<MemberRuntime> runtime(new MemberRuntime(options));
  // Mistakes in the flags, and a port in use, show before any wait for the scheduler.
  BANYAN_RETURN_IF_ERROR(runtime->OpenCards());
  BANYAN_RETURN_IF_ERROR(runtime->Listen(std::nullopt));
  BANYAN_ASSIGN_OR_RETURN(
      runtime->session_, ConnectToScheduler(options.scheduler, options.key, options.timeout, stop));
  const std::string& scheduler_ip = runtime->session_.scheduler_ip;
  BANYAN_ASSIGN_OR_RETURN(const std::string source_ip, SourceAddressFor(scheduler_ip));
  if (!runtime->listening_) {
    const proto::Welcome& welcome = runtime->session_.welcome;
    BANYAN_RETURN_IF_ERROR(
        runtime->Listen(SchedulerRoute{source_ip, welcome.loopback_only(), welcome.has_rails()}));
  }
  runtime->address_.set_scheduler_host(scheduler_ip);
  runtime->address_.set_beside_scheduler(IsLoopback(scheduler_ip) || source_ip == scheduler_ip);
  return runtime;
}

absl::Status MemberRuntime::OpenCards() {
  const RdmaOptions& options = options_.rdma;
  if (options.use == RdmaOptions::Use::kNever) {
    address_.set_why_no_cards(options_.key.tls()
                                  ? "it uses TLS, and was given no --rdma-devices"
                                  : "it was started with --rdma-devices none or --transport tcp");
    return absl::OkStatus();
  }
  if (const absl::Status opened = OpenCardsOfEachEngine(); !opened.ok()) {
    for (EngineThreads::Resources& each : engines_.resources()) each.cards.reset();
    address_.clear_cards();
    rdma_ports_.clear();
    if (options.use == RdmaOptions::Use::kRequired) return WithContext(opened, "--transport rdma");
    address_.set_why_no_cards(opened.message());
    if (!absl::IsNotFound(opened) || !options.devices.empty())
      Log(absl::StrCat("warning: using TCP and not RDMA: ", opened.message()));
    return absl::OkStatus();
  }
  address_.set_has_tls(options_.key.tls() != nullptr);
  return absl::OkStatus();
}

absl::Status MemberRuntime::OpenCardsOfEachEngine() {
  for (EngineThreads::Resources& each : engines_.resources()) {
    BANYAN_ASSIGN_OR_RETURN(each.cards, RdmaNetwork::Open(each.loop, each.pool, options_.rdma));
  }
  const RdmaNetwork& first = *engines_.resources().front().cards;
  for (const EngineThreads::Resources& each : engines_.resources()) {
    if (each.cards->ports().size() != first.ports().size())
      return absl::UnavailableError("a card did not open for each of --io-threads");
  }
  for (const std::string& warning : first.warnings()) Log("warning: " + warning);
  for (const auto& [chosen, limits] : first.ports()) {
    *address_.add_cards() = DescribeCard(chosen);
    rdma_ports_.push_back(chosen.port);
  }
  return absl::OkStatus();
}

void MemberRuntime::SettleNear(const std::string& gpu) {
  const std::lock_guard lock(settling_);
  if (!gpus_.insert(gpu).second) return;
  const Locality own = Locality::Of(gpu, rdma_ports_);
  if (gpus_.size() == 1) locality_ = own;
  locality_.Merge(own);
  if (!own.ports.empty())
    Log(absl::StrCat("the GPU at ", gpu,
                     " takes its nearest cards: ", absl::StrJoin(own.ports, ", ")));
  if (own.across_sockets)
    Log(absl::StrCat("the GPU at ", gpu, " has no card on its socket, so its chunks are staged"));
  for (EngineThreads::Resources& each : engines_.resources()) {
    each.loop.Post([&each, near = locality_] {
      near.BindThread();
      each.pool.Trim();
      if (RdmaNetwork* const cards = each.transport.rdma()) cards->SetLocality(near);
    });
  }
  if (!rdma_ports_.empty())
    loop().Post([this, ports = locality_.ports] { member_->SetNearCards(ports); });
}

absl::Status MemberRuntime::Listen(const std::optional<SchedulerRoute>& route) {
  BANYAN_ASSIGN_OR_RETURN(
      const std::optional<ListenChoice> choice,
      ChooseListen(options_.network, options_.key.strong(), LocalInterfaces(), route));
  if (!choice) return absl::OkStatus();
  NetworkTransport& home = engines_.resources().front().transport;
  std::vector<NetworkTransport*> siblings;
  for (EngineThreads::Resources& each : engines_.resources()) {
    if (&each.transport != &home) siblings.push_back(&each.transport);
    address_.add_local_names(each.transport.local_name());
    each.transport.AddRdma(std::move(each.cards));
  }
  home.SharePorts(std::move(siblings));
  BANYAN_ASSIGN_OR_RETURN(const uint16_t port, home.Listen(choice->bind));
  BANYAN_RETURN_IF_ERROR(ListenOnCards(*choice, port));
  listening_ = true;
  if (!choice->chosen_by.empty()) Log(choice->chosen_by);
  if (!choice->ignored.empty()) Log("warning: " + choice->ignored);
  if (!choice->faster.empty() && address_.cards().empty()) Log("warning: " + choice->faster);
  address_.set_host(choice->advertise.host);
  address_.set_port(choice->advertise.port != 0 ? choice->advertise.port : port);
  address_.set_host_only(choice->host_only);
  address_.set_any_interface(IsWildcard(choice->bind.host));
  address_.set_outside_host(choice->outside_host);
  return absl::OkStatus();
}

absl::Status MemberRuntime::ListenOnCards(const ListenChoice& choice, uint16_t first_port) {
  address_.set_tcp_cards_offered(choice.cards_offered);
  for (const Interface& each : choice.cards) {
    absl::StatusOr<uint16_t> port = first_port;
    if (!IsWildcard(choice.bind.host) && each.ip != choice.bind.host) {
      port = engines_.resources().front().transport.Listen(
          {each.ip, choice.bind.port, choice.bind.last_port});
    }
    if (!port.ok() && choice.cards_offered) continue;
    BANYAN_RETURN_IF_ERROR(port.status());
    proto::DataAddress::Card& card = *address_.add_tcp_cards();
    card.set_name(each.name);
    card.set_ip(each.ip);
    card.set_prefix_bits(each.prefix_bits);
    card.add_ports(*port);
    card.set_speed_bps(each.speed.bits_per_second());
  }
  return absl::OkStatus();
}

std::string MemberRuntime::DescribeListening() const {
  std::string text = JoinHostPort(address_.host(), address_.port());
  for (const proto::DataAddress::Card& card : address_.tcp_cards()) {
    if (card.ip() != address_.host()) text += ", " + JoinHostPort(card.ip(), card.ports(0));
  }
  for (const RdmaPort& port : rdma_ports_)
    absl::StrAppend(&text, &port == rdma_ports_.data() ? " and over RDMA on " : ", ", port.name());
  return text;
}

std::vector<memory::BufferPool*> MemberRuntime::pools() {
  std::vector<memory::BufferPool*> pools;
  for (EngineThreads::Resources& each : engines_.resources()) pools.push_back(&each.pool);
  return pools;
}

MemberContext MemberRuntime::context() {
  return {
      .engines = engines_.Contexts(),
      .park = [this] { return engines_.Park(); },
      .key = options_.key,
      .send = [this](proto::ClientMessage message) { session_.stream->Send(std::move(message)); },
      .reconnect = [this] { Reconnect(); },
      .welcome = session_.welcome,
      .address = address_,
      .scheduler = options_.scheduler,
      .node = options_.node.empty() ? HostName() : options_.node,
      .timeout = options_.timeout,
      .log = Log};
}

void MemberRuntime::ListenToScheduler() {
  session_.stream->Listen(
      [this, session = sessions_lost_](absl::StatusOr<proto::SchedulerMessage> received) {
        loop().Post([this, session, message = std::move(received)] {
          if (session != sessions_lost_) return;
          if (!message.ok()) return member_->OnSchedulerLost(message.status());
          if (message->probe().traces().empty())
            return member_->OnControl(*message, MonotonicNow());
          Trace(loop(), message->probe(), [this, session](proto::Probed result) {
            proto::ClientMessage answer;
            *answer.mutable_probed() = std::move(result);
            if (session == sessions_lost_) session_.stream->Send(std::move(answer));
          });
        });
      });
}

// Reconnects on a thread of its own, since hanging up and connecting block, and data must flow.
void MemberRuntime::Reconnect() {
  ++sessions_lost_;
  const SignalsBlocked blocked;
  reconnecting_ =
      std::jthread([this, old = std::move(session_.stream)](const std::stop_token& stop) mutable {
        old.reset();
        absl::StatusOr<SchedulerSession> session =
            ReconnectToScheduler(options_.scheduler, options_.key, stop);
        if (!session.ok()) return;
        loop().Post([this, session = *std::move(session)]() mutable {
          session_ = std::move(session);
          member_->OnSchedulerBack(session_.welcome);
          ListenToScheduler();
        });
      });
}

void MemberRuntime::RunAlone(const std::function<std::optional<absl::Time>(absl::Time)>& turn) {
  loop().Run([&](absl::Time now) {
    const std::optional<absl::Time> wake = turn(now);
    engines_.resources().front().transport.Flush();
    if (!wake) loop().Stop();
    return wake.value_or(now);
  });
  loop().io().restart();
}

absl::Status MemberRuntime::Run(Member& member, const std::stop_token& stop) {
  member_ = &member;
  ListenToScheduler();
  const std::stop_callback on_stop(stop, [&] { loop().Post([&] { member.Stop(); }); });
  engines_.Run(member);
  reconnecting_ = {};
  session_.stream.reset();
  return member.outcome().value_or(absl::OkStatus());
}

}  // namespace banyan::net
