#include "net/rdma/rdma_network.h"

#include <algorithm>
#include <asio/steady_timer.hpp>
#include <cerrno>
#include <deque>

#include "base/status.h"
#include "base/text.h"
#include "net/io/closed_at_fork.h"
#include "net/rdma/locked_memory.h"
#include "net/rdma/rdma_channel.h"

namespace banyan::net {
namespace {

constexpr absl::Duration kSweepPeriod = absl::Seconds(1);
constexpr size_t kMaxRequests = 16'384;
// After this long, a request is accepted without room, so that strangers cannot keep members out.
constexpr absl::Duration kMaxDeferred = absl::Seconds(3);

// A descriptor whose card has gone fails for ever.
bool ReadCompletionEvents(Card& card) {
  ibv_cq* queue = nullptr;
  void* owner = nullptr;
  while (verbs().get_cq_event(card.completions.get(), &queue, &owner) == 0) {
    // Destroying the queue waits for this.
    verbs().ack_cq_events(queue, 1);
    static_cast<QueuePair*>(owner)->Poll();
  }
  return errno == EAGAIN || errno == EINTR;
}

}  // namespace

struct RdmaNetwork::State {
  struct Request {
    Card* card;
    Owned<rdma_cm_id> id;
    ConnectionEvent event;
    absl::Time came_at;
  };

  State(EventLoop& loop, memory::BufferPool& pool, const RdmaOptions& options)
      : context{loop.io(), pool, options}, sweep(loop.io()), accepting(loop.io()) {}

  bool ReadConnectionEvents() {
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
        OnRequest({card->get(), Owned<rdma_cm_id>(id), std::move(copy), MonotonicNow()});
      } else if (copy.type == RDMA_CM_EVENT_DEVICE_REMOVAL && id == (*card)->listener.get()) {
        Log(absl::StrCat("warning: the RDMA card ", (*card)->chosen.port.name(),
                         " was removed; restart this process to use it again"));
        (*card)->listener.reset();
      }
    }
    return errno == EAGAIN || errno == EINTR;
  }

  void OnRequest(Request request) {
    const std::string peer = IpOf(&request.id->route.addr.dst_addr);
    std::string_view why;
    if (requests.size() == kMaxRequests) why = "too many peers are connecting to it";
    if (!welcome.take) why = "it is stopping";
    if (peers == Peers::kOnThisHost && std::ranges::count(interfaces, peer, &Interface::ip) == 0) {
      why = "it listens for its own host only";
    }
    if (!why.empty()) {
      verbs().reject(request.id.get(), why.data(), why.size());
      return;
    }
    requests.push_back(std::move(request));
    if (requests.size() == 1) After(accepting, absl::ZeroDuration(), &State::AcceptNext);
  }

  // One at a time, since each is slow, and the handshakes of those before must go on meanwhile.
  void AcceptNext() {
    if (requests.empty()) return;
    if (!welcome.has_room() && MonotonicNow() - requests.front().came_at < kMaxDeferred) {
      return After(accepting, absl::Milliseconds(1), &State::AcceptNext);
    }
    Request request = std::move(requests.front());
    requests.pop_front();
    if (!requests.empty()) After(accepting, absl::ZeroDuration(), &State::AcceptNext);
    if (auto channel = AcceptRdma(*request.card, std::move(request.id), request.event);
        channel.ok()) {
      welcome.take(*std::move(channel));
    }
  }

  void Sweep() {
    context.registry.Sweep(MonotonicNow());
    After(sweep, kSweepPeriod, &State::Sweep);
  }

  // A port that the user has not named may fail, as long as another works.
  absl::Status OpenCards(std::vector<RdmaPort> ports) {
    absl::Status failure;
    while (cards.empty()) {
      const auto chosen = ChoosePorts(ports, context.options, interfaces);
      if (!chosen.ok()) return failure.ok() ? chosen.status() : failure;
      for (const ChosenPort& port : *chosen) {
        absl::StatusOr<std::unique_ptr<Card>> opened = Card::Open(context, port);
        failure.Update(WithContext(opened.status(), port.port.name()));
        if (opened.ok()) cards.push_back(*std::move(opened));
        std::erase_if(ports, [&](const RdmaPort& each) { return each.name() == port.port.name(); });
      }
      if (!failure.ok() && !context.options.devices.empty()) return failure;
    }
    if (!failure.ok()) Log(absl::StrCat("warning: not using every RDMA card: ", failure.message()));
    return absl::OkStatus();
  }

  // A timer that is already due cannot be cancelled, and may outlive the network.
  void After(asio::steady_timer& timer, absl::Duration delay, void (State::*act)()) {
    timer.expires_after(absl::ToChronoNanoseconds(delay));
    timer.async_wait([this, act, weak = std::weak_ptr(alive)](const asio::error_code& cancelled) {
      if (!cancelled && !weak.expired()) (this->*act)();
    });
  }

  RdmaContext context;
  Peers peers = Peers::kOnThisHost;
  const std::vector<Interface> interfaces = LocalInterfaces();
  std::vector<std::unique_ptr<Card>> cards;
  std::unique_ptr<DescriptorWatch> events_watch;
  std::optional<ClosedAtFork> events_in_children;
  Welcome welcome;
  std::deque<Request> requests;
  asio::steady_timer sweep;
  asio::steady_timer accepting;
  const std::shared_ptr<bool> alive = std::make_shared<bool>();
};

absl::StatusOr<std::unique_ptr<RdmaNetwork>> RdmaNetwork::Open(EventLoop& loop,
                                                               memory::BufferPool& pool,
                                                               const RdmaOptions& options) {
  auto owned = std::make_unique<State>(loop, pool, options);
  State& state = *owned;
  std::vector<RdmaPort> ports = SurveyPorts(state.interfaces);
  BANYAN_ASSIGN_OR_RETURN(const std::vector<ChosenPort> chosen,
                          ChoosePorts(ports, options, state.interfaces));
  BANYAN_RETURN_IF_ERROR(LoadVerbs());
  BANYAN_RETURN_IF_ERROR(CheckLockedMemory(kLockedMemoryForCard * chosen.size()));
  state.context.events.reset(verbs().create_event_channel());
  if (state.context.events == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        VerbsError("open the RDMA connection manager").message(),
        "; load the module rdma_ucm, install the card's provider library (ibverbs-providers), and "
        "give a container /dev/infiniband"));
  }
  state.events_in_children.emplace(state.context.events->fd);
  BANYAN_RETURN_IF_ERROR(state.OpenCards(std::move(ports)));
  for (const std::unique_ptr<Card>& opened : state.cards) {
    Card& card = *opened;
    card.completions_watch = std::make_unique<DescriptorWatch>(
        loop.io(), card.completions->fd, [&card] { return ReadCompletionEvents(card); });
  }
  state.events_watch = std::make_unique<DescriptorWatch>(
      loop.io(), state.context.events->fd, [&state] { return state.ReadConnectionEvents(); });
  state.Sweep();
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

void RdmaNetwork::StartAccepting(Peers peers, Welcome welcome) {
  state_->peers = peers;
  state_->welcome = std::move(welcome);
}

void RdmaNetwork::StopAccepting() {
  state_->welcome = {};
  state_->requests.clear();
}

std::shared_ptr<Channel> RdmaNetwork::Dial(const Rail& rail) {
  Card* from = state_->cards.front().get();
  for (const std::unique_ptr<Card>& card : state_->cards) {
    if (card->chosen.interface.ip == rail.from_ip) from = card.get();
  }
  // Connecting fails if the rail starts at none of them.
  return DialRdma(*from, rail);
}

RdmaNetwork::GpuPath RdmaNetwork::TryGpu(size_t card, const memory::GpuMemory& gpu, void* memory,
                                         size_t bytes) const {
  const GpuRegion tried = RegisterGpuMemory(*state_->cards[card]->domain, gpu,
                                            AddressRange::Of(memory, bytes), Registry::kPrivate);
  if (tried.region == nullptr) return GpuPath::kStaging;
  return tried.dma_buf ? GpuPath::kDmaBuf : GpuPath::kPeerMemory;
}

}  // namespace banyan::net
