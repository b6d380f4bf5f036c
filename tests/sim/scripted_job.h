// A job whose workers follow a random script, and an oracle that knows what each call must return.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/sim/cluster.h"

namespace banyan::sim {

struct Script {
  std::string name = "job";
  std::vector<std::string> worker_nodes;
  std::vector<std::string> shard_nodes;
  net::JobOptions options = OptionsFor(1, 1);  // The counts come from the nodes.
  absl::Duration timeout = absl::Seconds(60);

  uint64_t seed = 0;    // Decides the values and the calls, and not the timing.
  uint32_t groups = 1;  // With more, the workers only all-reduce.
  uint32_t rounds = 4;
  uint32_t tensors = 6;
  uint32_t largest_tensor = 3000;    // Elements.
  std::vector<uint32_t> priorities;  // They are indexed by tensor, and the rest have 0.

  bool half_precision = true;  // Some tensors are float16.
  bool steps_only = false;     // Otherwise each tensor gets a random kind of call in each round.
  bool reorder = false;        // Each worker makes its calls in an order of its own.
  bool skip = false;           // Workers leave calls out.
  bool wait_in_round = false;  // One worker waits for a result before it goes on with the round.
  bool barriers = false;
  // It is for lossy compression. The last round is made exact, and only its values are checked, to
  // within this.
  std::optional<double> final_tolerance;
  absl::Duration think = absl::Microseconds(300);  // The most between two calls.
  absl::Duration compute;                          // It passes between rounds.
};

// It must outlive the cluster, whose members hold its buffers.
class ScriptedJob {
 public:
  explicit ScriptedJob(Script script);

  // Starts the shards and workers, in a random order within a few milliseconds.
  void Start(Cluster& cluster);

  bool ended() const;
  // It is empty where every member ended well and every result was right.
  std::string Problems() const;

  Process& worker(Rank rank) { return *players_[rank].process; }
  Process& shard(size_t index) { return *shards_[index]; }
  bool started() const { return started_ == players_.size() + shards_.size(); }
  uint32_t rounds_finished(Rank rank = 0) const { return players_[rank].rounds_finished; }
  const model::Model& model() const { return model_; }
  // A worker last received the tensor then.
  absl::Time received_at(uint32_t tensor) const { return received_at_.at(tensor); }
  // The bytes of every result, by round, and then by group and tensor.
  const std::map<std::pair<uint32_t, uint32_t>, std::string>& results() const { return results_; }

 private:
  struct Action {
    enum class Kind { kCall, kWaitForCall, kMakeExact, kEndRound, kBarrier };

    Kind kind = Kind::kCall;
    uint32_t round = 0;
    worker::CallKind call = worker::CallKind::kPull;
    uint32_t tensor = 0;
    Rank root = 0;
  };
  struct Player {
    Rank rank = 0;
    Process* process = nullptr;
    std::deque<Action> actions;
    uint32_t rounds_finished = 0;
    uint32_t barriers_entered = 0;
    uint64_t waits = 0;  // Counts the starts and ends of waits.
  };

  void WriteRound(uint32_t round, Timeline& rng, std::vector<std::vector<double>>& values);
  void WriteTensor(uint32_t round, uint32_t tensor, Timeline& rng, std::vector<double>& value,
                   std::vector<std::vector<Action>>& calls);
  float Contribution(uint32_t round, uint32_t tensor, Rank rank, size_t index) const;

  void Join(Player& player);
  void Next(Player& player);
  // The player goes on when this completes, and meanwhile watches for a stall as a caller would.
  Completion Blocking(Player& player, absl::Duration then = absl::ZeroDuration());
  void WatchWait(Player& player, uint64_t wait, absl::Duration delay);
  void MakeCall(Player& player, const Action& action, Completion then);
  void CheckResult(const Action& action, Rank rank, const std::string& bytes);

  Script script_;
  model::Model model_;
  Cluster* cluster_ = nullptr;
  std::vector<Player> players_;
  std::vector<Process*> shards_;
  size_t started_ = 0;
  std::map<std::pair<uint32_t, uint32_t>, std::vector<double>> expected_;
  std::map<std::pair<uint32_t, uint32_t>, std::string> results_;
  std::map<uint32_t, absl::Time> received_at_;
  uint64_t calls_open_ = 0;
  std::string problems_;
};

}  // namespace banyan::sim
