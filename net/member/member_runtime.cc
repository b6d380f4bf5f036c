#include "net/member/member_runtime.h"

#include <asio/io_context.hpp>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "base/text.h"
#include "net/io/signals_blocked.h"
#include "net/probe/trace.h"

namespace banyan::net {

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
    card_names_.clear();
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
  for (const auto& [chosen, port, limits] : engines_.resources().front().cards->listening()) {
    proto::DataAddress::Card& card = *address_.add_cards();
    card.set_ip(chosen.interface.ip);
    card.set_prefix_bits(chosen.interface.prefix_bits);
    card.set_infiniband(chosen.port.infiniband);
    for (const EngineThreads::Resources& each : engines_.resources()) {
      for (const RdmaNetwork::Listening& own : each.cards->listening()) {
        if (own.chosen.port.name() == chosen.port.name()) card.add_ports(own.port);
      }
    }
    if (std::cmp_not_equal(card.ports_size(), engines_.resources().size()))
      return absl::UnavailableError(chosen.port.name() + " did not open for each of --io-threads");
    absl::StrAppend(&card_names_, card_names_.empty() ? " and over RDMA on " : ", ",
                    chosen.port.name());
  }
  return absl::OkStatus();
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
    if (each.cards == nullptr) continue;
    // A card has no loopback address, so it turns away those whom loopback would keep out.
    each.transport.AddRdma(std::move(each.cards), IsLoopback(choice->bind.host)
                                                      ? RdmaNetwork::Peers::kOnThisHost
                                                      : RdmaNetwork::Peers::kAnywhere);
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
  return text + card_names_;
}

std::vector<memory::BufferPool*> MemberRuntime::pools() {
  std::vector<memory::BufferPool*> pools;
  for (EngineThreads::Resources& each : engines_.resources()) pools.push_back(&each.pool);
  return pools;
}

MemberContext MemberRuntime::context() {
  return {
      .engines = engines_.Means(),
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

// It runs on a thread of its own, since both hanging up and connecting block, and data goes on
// flowing.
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
