// A RoundQueue holds a worker's rounds from one declaration on. It takes them through the trees one
// at a time, and calls for later ones wait their turn. Between the caller's rounds it puts those
// that a regrouping asks for. It runs on the home engine, and leaves the chunks to a WorkerStripes
// on each engine. It is made and destroyed while the engines are paused.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <ranges>
#include <vector>

#include "net/wire/groups.h"
#include "net/wire/round_terms.h"
#include "proto/job.pb.h"
#include "worker/protocol/barriers.h"
#include "worker/protocol/lead_messenger.h"
#include "worker/protocol/round_meter.h"
#include "worker/protocol/row_traffic.h"
#include "worker/protocol/state_traffic.h"
#include "worker/protocol/worker_stripes.h"
#include "worker/protocol/worker_trees.h"

namespace banyan::worker {

struct Declaration {
  model::Model model;
  // These buffers get the tensors' values, as pulls with no completion.
  std::vector<Call> places;
  std::vector<GpuTensors> gpus;  // Each engine has one, or the vector is empty.
  // Each tensor has its GPU, or null for the host. The vector is empty if all are on the host.
  std::vector<gpu::Device*> devices;
  net::IndexSet merged;  // These tensors take kMerge. Each has a place.
};

// A RoundAttendance says who has taken part in a round.
struct RoundAttendance {
  net::IndexSet throughout;
  net::IndexSet partly;
};

class RoundQueue final {
 public:
  struct Setup {
    Rank rank;
    compress::Compression compression;
    net::Engine& engine;
    const WorkerTrees& trees;
    RoundMeter& meter;
    Barriers& barriers;
    // Rounds then start by offers, and the queue gets a round's calls only after its terms.
    bool may_skip_workers = false;
    net::Groups groups;
  };

  // The model must outlive the queue. `declared` runs when the places have their values.
  RoundQueue(const Setup& setup, const model::Model& model, std::vector<Call> places,
             std::vector<GpuTensors> gpus, Completion declared);
  // Completes all that is open with `error`. Only destruction may follow.
  void Fail(const absl::Status& error);

  // The caller's requests use the next methods, once the worker has the job's parameters.
  void Add(Call call);
  void SetOptimizer(uint32_t group, const kernels::OptimizerSettings& settings) {
    optimizers_[group] = settings;
  }
  void SetSamples(float samples) { samples_ = samples; }
  void MakeRoundExact() { RoundAt(ended_).own.exact = true; }
  void SetIntent(net::RoundIntent intent) { RoundAt(ended_).own.intent = std::move(intent); }
  // The caller's round proposes nothing, and goes along with whatever terms the others have.
  void Follow() { RoundAt(ended_).follows = true; }
  void EndRound(Completion done);
  void Add(Lookup lookup) { rows_.Add(std::move(lookup)); }
  void Add(StateCall call) { state_.Add(std::move(call)); }
  // Returns the terms that this worker would ask for now.
  net::RoundTerms Proposal() const;
  void Offer(const net::RoundTerms& offer) { lead_.Begin(net::WireRound(finished_), offer); }
  // Drops the rounds, since the job goes on without this worker. The worker will come back as a
  // newcomer that needs no values.
  void Detach();

  // Returns when to call again.
  absl::StatusOr<absl::Time> Advance(absl::Time now);

  // The engines are paused for these five.
  void Resume(const proto::Membership& membership);
  void OnNewTrees();
  bool gpus_idle() { return std::ranges::all_of(by_engine_, &WorkerStripes::gpus_idle); }
  void Describe(proto::Position& position);
  uint64_t result_bytes() const;

  const model::Model& model() const { return model_; }
  // Returns whether the places have their values.
  bool declared() const { return declared_ == nullptr; }
  bool caught_up() const { return declared() && !detached_; }
  // Returns whether the trees are complete, and the caller's next round is the next in them.
  bool may_offer() const {
    return caught_up() && !inserted_ && catch_up_before_ != finished_ && setup_.trees.complete();
  }
  bool has_requests() const { return rows_.waiting() || state_.waiting(); }
  // Returns whether the shards took their values from a rank in the last regrouping.
  bool seeded() const { return seed_rank_.has_value(); }
  uint64_t rounds_ended() const { return ended_; }
  uint64_t rounds_finished() const { return finished_; }
  uint64_t CallsInOpenRound() const;
  bool in_round() const { return ended_ > finished_ || CallsInOpenRound() > 0; }
  // Returns the terms of a round that others have begun and the caller has not, or else null.
  const net::RoundTerms* begun_by_others() const;
  // Returns a broadcast's root that has dropped out, and so keeps the round from ending.
  std::optional<Rank> lost_root() const { return lost_root_; }
  // These two describe the last round to have finished.
  const RoundAttendance& attendance() const { return attendance_; }
  const ListenResults& listen_results() const { return listen_results_; }
  // This status gets a full table's refusal of rows that this worker pushed. Its reader clears it.
  const std::shared_ptr<absl::Status>& refusal() const { return refusal_; }

 private:
  // A TreeProgress is a round's way through one set of trees. A repair starts another.
  struct TreeProgress {
    // The engines have been allowed to go this far.
    WorkerStripes::Stage stage = WorkerStripes::Stage::kAwaitingTerms;
    bool ahead = false;  // The engines have gone that far without the round's terms.
    // This kStart has yet to go into the other shards' trees.
    std::optional<net::Frame> unannounced;
    size_t row_pushes_sent = 0;
    std::optional<KeySplitter> unsent_rows;  // The current push has these rows left to send.
    size_t engines_finished = 0;

    bool has_terms() const { return stage != WorkerStripes::Stage::kAwaitingTerms && !ahead; }
  };
  struct Round {
    enum class Kind {
      kCallers,
      kCatchUp,
      kReplay,  // The round has finished here, and goes through the trees again for others.
    };
    // Proposal is the state of `own`, which is what the caller asks of the round.
    enum class Proposal {
      kOpen,
      kFixed,   // A call has needed the round to start.
      kAgreed,  // The proposal has been compared with the round's latest terms.
    };

    Round(Kind of_kind, uint64_t number, RoundQueue& in_queue)
        : queue(in_queue), kind(of_kind), calls(number, queue.model_) {}
    Round(const Round&) = delete;
    ~Round();

    void Add(Call call);
    void End(Completion done);

    RoundQueue& queue;
    const Kind kind;
    RoundCalls calls;
    net::RoundTerms own;
    Proposal proposal = Proposal::kOpen;
    bool follows = false;
    std::optional<bool> asked_upward;
    std::optional<net::RoundTerms> terms;
    std::optional<net::IndexSet> repair;  // These chunks are settled, until the round restarts.
    net::IndexSet first_ranks;  // These ranks were in the job when its chunks could first count.
    TreeProgress progress;
    RoundOutcome outcome;
    RoundMeter::Marks marks;
  };

  Round& RoundAt(uint64_t number);
  void FixSettings(Round& round) const;
  // Returns the round that is in the trees or comes next, or null if the caller has not opened it.
  Round* Current();
  void PutInCatchUp();
  // Posts a copy of `task` to each engine that has a stripe, and calls it with its WorkerStripes.
  template <typename Task>
  void TellEngines(const Task& task);
  auto ActiveEngines() { return by_engine_ | std::views::take(setup_.trees.stripes().count); }
  // A WorkerStripes calls the next three.
  friend class WorkerStripes;
  absl::Status OnTerms(net::Frame frame);
  absl::Status OnAnswer(const net::Frame& frame);
  void OnEngineFinished(const RoundOutcome& outcome);

  void Announce(TreeProgress& progress);
  void Allow(TreeProgress& progress, WorkerStripes::Stage stage);
  void SendAhead(Round& round);
  void TakeBack();
  void Begin(Round& round, const net::RoundTerms& terms);
  // Returns true where the round has finished.
  absl::StatusOr<bool> AdvanceRound(Round& round, absl::Time now);
  // Returns whether all of the round's rows have gone.
  bool PushRows(Round& round);
  absl::Status FinishRound(Round& round, absl::Time now);
  void NoteOutcome(const Round& round);
  void Mark(Round& round, absl::Time now);
  // Leaves out the ranks that have joined in mid-step.
  net::Participants ParticipantsOfStep() const;
  void AskToBegin(Round& round, absl::Time now);

  const Setup setup_;
  const model::Model& model_;
  std::vector<Call> places_;
  Completion declared_;
  const net::Courier courier_{setup_.engine.all()};
  std::deque<WorkerStripes> by_engine_;
  LeadMessenger lead_{setup_.engine, setup_.trees};
  RowTraffic rows_{model_, setup_.rank, setup_.trees, setup_.engine};
  StateTraffic state_{model_, setup_.rank, setup_.trees, setup_.engine};
  std::vector<kernels::OptimizerSettings> optimizers_ = model_.optimizers;
  float samples_ = 0;  // The count is 0 where the caller has not set it.
  bool detached_ = false;

  std::vector<double> shares_;
  std::vector<model::Block> blocks_;
  net::IndexSet ranks_;
  // While the last round was auxiliary, these are the ranks that have joined since the step began.
  // They have no part in it, and only follow its rounds.
  std::optional<net::IndexSet> followers_;
  std::optional<uint64_t> catch_up_before_;
  std::optional<Rank> seed_rank_;
  std::shared_ptr<model::ChunkSchedule> schedule_;
  bool dealt_ = false;  // The schedule's chunks have been dealt to the newest trees.

  // The last round's terms are kept here if they invite the next round's chunks ahead.
  std::optional<net::RoundTerms> last_terms_;
  // Compressed chunks, and those on a GPU, cannot simply be taken back.
  bool can_take_back_ = false;
  uint64_t finished_ = 0;
  uint64_t ended_ = 0;
  std::deque<Round> rounds_;         // The first round has the number `finished_`.
  std::unique_ptr<Round> inserted_;  // A replay or a catch-up round runs before `rounds_`.
  std::optional<Rank> lost_root_;
  RoundAttendance attendance_;
  ListenResults listen_results_;
  const std::shared_ptr<absl::Status> refusal_ = std::make_shared<absl::Status>();

  // A step's compute time counts from here, the end of the last round or barrier.
  std::optional<absl::Time> step_began_at_;
};

}  // namespace banyan::worker
