#include "net/rdma/rdma_network.h"

#include <algorithm>
#include <asio/steady_timer.hpp>

#include "base/status.h"
#include "net/rdma/locked_memory.h"
#include "net/rdma/rdma_channel.h"

namespace banyan {
namespace {

constexpr absl::Duration kSweepPeriod = absl::Seconds(1);

void ReadCompletionEvents(Card& card) {
  ibv_cq* queue = nullptr;
  void* owner = nullptr;
  while (verbs().get_cq_event(card.completions.get(), &queue, &owner) == 0) {
    // Destroying the queue waits for this.
    verbs().ack_cq_events(queue, 1);
    static_cast<QueuePair*>(owner)->Poll();
  }
}

}  // namespace

struct RdmaNetwork::State {
  State(EventLoop& loop, BufferPool& pool, const RdmaOptions& options)
      : context{loop.io(), pool, options}, sweep(loop.io()) {}

  void ReadConnectionEvents() {
    rdma_cm_event* event = nullptr;
    while (verbs().get_cm_event(context.events.get(), &event) == 0) {
      const rdma_conn_param& parameters = event->param.conn;
      ConnectionEvent copy{event->event, event->status};
      if (parameters.private_data != nullptr) {
        copy.private_data.assign(static_cast<const char*>(parameters.private_data),
                                 parameters.private_data_len);
      }
      rdma_cm_id* id = event->id;
      // A request comes with an id of its own, which has inherited its listener's context.
      const auto card = std::ranges::find_if(
          cards, [&](const std::unique_ptr<Card>& each) { return each.get() == id->context; });
      verbs().ack_cm_event(event);
      if (card == cards.end()) {
        static_cast<QueuePair*>(id->context)->OnEvent(copy);
      } else if (copy.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        OnRequest(**card, Owned<rdma_cm_id>(id), copy);
      }
    }
  }

  void OnRequest(Card& card, Owned<rdma_cm_id> id, const ConnectionEvent& request) const {
    const bool stranger =
        peers == Peers::kOnThisHost &&
        std::ranges::count(interfaces, IpOf(&id->route.addr.dst_addr), &Interface::ip) == 0;
    if (stranger || !on_accepted) {
      const std::string_view why = stranger ? "it listens for its own host only" : "it is stopping";
      verbs().reject(id.get(), why.data(), why.size());
    } else if (auto channel = AcceptRdma(card, std::move(id), request); channel.ok()) {
      on_accepted(*std::move(channel));
    }
  }

  // A timer that is already due cannot be cancelled, and may outlive the network.
  void SweepLater() {
    sweep.expires_after(absl::ToChronoNanoseconds(kSweepPeriod));
    sweep.async_wait([this, weak = std::weak_ptr(alive)](const asio::error_code& /*cancelled*/) {
      if (weak.expired()) return;
      context.registry.Sweep(MonotonicNow());
      SweepLater();
    });
  }

  RdmaContext context;
  Peers peers = Peers::kOnThisHost;
  const std::vector<Interface> interfaces = LocalInterfaces();
  std::vector<std::unique_ptr<Card>> cards;
  std::unique_ptr<DescriptorWatch> events_watch;
  std::function<void(std::shared_ptr<Channel>)> on_accepted;
  asio::steady_timer sweep;
  const std::shared_ptr<bool> alive = std::make_shared<bool>();
};

absl::StatusOr<std::unique_ptr<RdmaNetwork>> RdmaNetwork::Open(EventLoop& loop, BufferPool& pool,
                                                               const RdmaOptions& options) {
  auto owned = std::make_unique<State>(loop, pool, options);
  State& state = *owned;
  BANYAN_ASSIGN_OR_RETURN(const std::vector<ChosenPort> ports,
                          ChoosePorts(SurveyPorts(state.interfaces), options, state.interfaces));
  BANYAN_RETURN_IF_ERROR(LoadVerbs());
  BANYAN_RETURN_IF_ERROR(CheckLockedMemory(kLeastLockedMemory));
  state.context.events.reset(verbs().create_event_channel());
  if (state.context.events == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        VerbsError("open the RDMA connection manager").message(),
        "; load the module rdma_ucm, install the card's provider library (ibverbs-providers), and "
        "give a container /dev/infiniband"));
  }
  for (const ChosenPort& port : ports) {
    absl::StatusOr<std::unique_ptr<Card>> opened = Card::Open(state.context, port);
    if (!opened.ok()) return WithContext(opened.status(), port.port.name());
    Card& card = *state.cards.emplace_back(*std::move(opened));
    card.completions_watch = std::make_unique<DescriptorWatch>(
        loop.io(), card.completions->fd, [&card] { ReadCompletionEvents(card); });
  }
  state.events_watch = std::make_unique<DescriptorWatch>(
      loop.io(), state.context.events->fd, [&state] { state.ReadConnectionEvents(); });
  state.SweepLater();
  return std::unique_ptr<RdmaNetwork>(new RdmaNetwork(std::move(owned)));
}

RdmaNetwork::RdmaNetwork(std::unique_ptr<State> state) : state_(std::move(state)) {}

RdmaNetwork::~RdmaNetwork() = default;

std::vector<RdmaNetwork::Listening> RdmaNetwork::listening() const {
  std::vector<Listening> all;
  all.reserve(state_->cards.size());
  for (const std::unique_ptr<Card>& card : state_->cards) {
    all.push_back({card->chosen, card->port, card->limits});
  }
  return all;
}

const RdmaUsage& RdmaNetwork::usage() const { return state_->context.usage; }

void RdmaNetwork::StartAccepting(Peers peers,
                                 std::function<void(std::shared_ptr<Channel>)> on_accepted) {
  state_->peers = peers;
  state_->on_accepted = std::move(on_accepted);
}

void RdmaNetwork::StopAccepting() { state_->on_accepted = nullptr; }

std::shared_ptr<Channel> RdmaNetwork::Dial(const Rail& rail) {
  Card* from = state_->cards.front().get();
  for (const std::unique_ptr<Card>& card : state_->cards) {
    if (card->chosen.interface.ip == rail.from_ip) from = card.get();
  }
  // Connecting fails if the rail starts at none of them.
  return DialRdma(*from, rail);
}

RdmaNetwork::GpuPath RdmaNetwork::TryGpu(size_t card, const GpuMemory& gpu, void* memory,
                                         size_t bytes) const {
  const GpuRegion tried = RegisterGpuMemory(*state_->cards[card]->domain, gpu,
                                            AddressRange::Of(memory, bytes), Registry::kPrivate);
  if (tried.region == nullptr) return GpuPath::kStaging;
  return tried.dma_buf ? GpuPath::kDmaBuf : GpuPath::kPeerMemory;
}

}  // namespace banyan
