#include "net/rdma/rdma_network.h"

#include <algorithm>
#include <asio/steady_timer.hpp>
#include <cerrno>

#include "base/status.h"
#include "base/text.h"
#include "net/rdma/locked_memory.h"
#include "net/rdma/rdma_channel.h"

namespace banyan::net {
namespace {

constexpr absl::Duration kSweepPeriod = absl::Seconds(1);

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
  State(EventLoop& loop, memory::BufferPool& pool, const RdmaOptions& options)
      : context{loop.io(), pool, options}, sweep(loop.io()), errands(loop.io()) {
    context.errands = &errands;
  }

  // A timer that is already due cannot be cancelled, and may outlive the network.
  void Sweep() {
    context.registry.Sweep(MonotonicNow());
    sweep.expires_after(absl::ToChronoNanoseconds(kSweepPeriod));
    sweep.async_wait([this, weak = std::weak_ptr(alive)](const asio::error_code& cancelled) {
      if (!cancelled && !weak.expired()) Sweep();
    });
  }

  // A port that the user has not named may fail, as long as another works.
  absl::Status OpenCards(std::vector<RdmaPort> ports) {
    absl::Status failure;
    std::vector<ChosenPort> opened;
    const std::vector<RdmaPort> all = ports;
    while (cards.empty()) {
      const auto chosen = ChoosePorts(ports, context.options, interfaces);
      if (!chosen.ok()) return failure.ok() ? chosen.status() : failure;
      for (const ChosenPort& port : *chosen) {
        absl::StatusOr<std::unique_ptr<Card>> card = Card::Open(context, port);
        failure.Update(WithContext(card.status(), port.port.name()));
        if (card.ok()) {
          cards.push_back(*std::move(card));
          opened.push_back(port);
        }
        std::erase_if(ports, [&](const RdmaPort& each) { return each.name() == port.port.name(); });
      }
      if (!failure.ok() && !context.options.devices.empty()) return failure;
    }
    warnings = DescribeFasterPorts(all, opened, context.options, interfaces);
    if (!failure.ok())
      warnings.push_back(absl::StrCat("not using every RDMA card: ", failure.message()));
    return absl::OkStatus();
  }

  RdmaContext context;
  const std::vector<Interface> interfaces = LocalInterfaces();
  std::vector<std::unique_ptr<Card>> cards;
  std::vector<std::string> warnings;
  asio::steady_timer sweep;
  const std::shared_ptr<bool> alive = std::make_shared<bool>();
  Errands errands;  // Errands use the cards, so they come last.
};

absl::StatusOr<std::unique_ptr<RdmaNetwork>> RdmaNetwork::Open(EventLoop& loop,
                                                               memory::BufferPool& pool,
                                                               const RdmaOptions& options) {
  auto owned = std::make_unique<State>(loop, pool, options);
  State& state = *owned;
  std::vector<RdmaPort> ports = SurveyPorts();
  BANYAN_ASSIGN_OR_RETURN(const std::vector<ChosenPort> chosen,
                          ChoosePorts(ports, options, state.interfaces));
  BANYAN_RETURN_IF_ERROR(LoadVerbs());
  BANYAN_RETURN_IF_ERROR(CheckLockedMemory(kLockedMemoryForCard * chosen.size()));
  BANYAN_RETURN_IF_ERROR(state.OpenCards(std::move(ports)));
  for (const std::unique_ptr<Card>& opened : state.cards) {
    Card& card = *opened;
    card.completions_watch = std::make_unique<DescriptorWatch>(
        loop.io(), card.completions->fd, [&card] { return ReadCompletionEvents(card); });
  }
  state.Sweep();
  return std::unique_ptr<RdmaNetwork>(new RdmaNetwork(std::move(owned)));
}

RdmaNetwork::RdmaNetwork(std::unique_ptr<State> state) : state_(std::move(state)) {}

RdmaNetwork::~RdmaNetwork() = default;

std::vector<RdmaNetwork::OpenPort> RdmaNetwork::ports() const {
  std::vector<OpenPort> all;
  all.reserve(state_->cards.size());
  for (const std::unique_ptr<Card>& card : state_->cards)
    all.push_back({card->chosen, card->limits});
  return all;
}

const RdmaUsage& RdmaNetwork::usage() const { return state_->context.usage; }

const std::vector<std::string>& RdmaNetwork::warnings() const { return state_->warnings; }

std::shared_ptr<RdmaEnd> RdmaNetwork::OpenEnd(std::string_view port, bool dialed,
                                              RdmaEnd::Say say) {
  for (const std::unique_ptr<Card>& card : state_->cards) {
    if (card->chosen.port.name() == port) return OpenRdmaChannel(*card, dialed, std::move(say));
  }
  return nullptr;
}

void RdmaNetwork::SetLocality(Locality near) { state_->context.locality = std::move(near); }

RdmaNetwork::GpuPath RdmaNetwork::TryGpu(size_t card, const memory::GpuMemory& gpu, void* memory,
                                         size_t bytes) const {
  const GpuRegion tried = RegisterGpuMemory(*state_->cards[card]->domain, gpu,
                                            AddressRange::Of(memory, bytes), Registry::kWritable);
  if (tried.region == nullptr) return GpuPath::kStaging;
  return tried.dma_buf ? GpuPath::kDmaBuf : GpuPath::kPeerMemory;
}

}  // namespace banyan::net
