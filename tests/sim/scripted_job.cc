#include "tests/sim/scripted_job.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "kernels/sum.h"

namespace banyan::sim {
namespace {

// With a rate of 1, a step subtracts the mean.
constexpr kernels::OptimizerSettings kPlainSgd{.learning_rate = 1};

}  // namespace

ScriptedJob::ScriptedJob(Script script)
    : script_(std::move(script)),
      players_(script_.worker_nodes.size()),
      shards_(script_.shard_nodes.size()) {
  Set(script_.options, "workers", players_.size());
  Set(script_.options, "shards", shards_.size());
  Set(script_.options, "groups", script_.groups);
  for (Rank rank = 0; rank < players_.size(); ++rank) players_[rank].rank = rank;

  Timeline rng(script_.seed);
  model_.optimizers = {kPlainSgd};
  script_.priorities.resize(script_.tensors);
  std::vector<std::vector<double>> values;
  for (uint32_t tensor = 0; tensor < script_.tensors; ++tensor) {
    const uint64_t elements = tensor == 0    ? script_.largest_tensor
                              : rng.OneIn(5) ? rng.Below(2)
                                             : rng.Below(script_.largest_tensor);
    model_.tensors.push_back({.name = absl::StrCat("t", tensor),
                              .type = rng.OneIn(4) && script_.half_precision
                                          ? kernels::ElementType::kFloat16
                                          : kernels::ElementType::kFloat32,
                              .shape = {static_cast<int64_t>(elements)},
                              .priority = script_.priorities[tensor]});
    values.emplace_back(elements);
  }
  for (uint32_t round = 0; round < script_.rounds; ++round) WriteRound(round, rng, values);
}

// It lies in [1, 2) and is exact in float16. One that is lost or doubled moves a mean by at least 1
// / workers.
float ScriptedJob::Contribution(uint32_t round, uint32_t tensor, Rank rank, size_t index) const {
  const uint64_t stream = RandomBits(RandomBits(RandomBits(script_.seed, round), tensor), rank);
  return 1 + static_cast<float>(RandomBits(stream, index) % 1024) / 1024;
}

void ScriptedJob::WriteRound(uint32_t round, Timeline& rng,
                             std::vector<std::vector<double>>& values) {
  std::vector<std::vector<Action>> calls(players_.size());
  for (uint32_t tensor = 0; tensor < script_.tensors; ++tensor) {
    WriteTensor(round, tensor, rng, values[tensor], calls);
  }
  const uint64_t waiter = rng.Below(players_.size());
  const bool barrier = script_.barriers && rng.OneIn(2);
  for (Player& player : players_) {
    if (script_.final_tolerance && round + 1 == script_.rounds)
      player.actions.push_back({Action::Kind::kMakeExact});
    std::vector<Action>& own = calls[player.rank];
    for (size_t i = own.size(); script_.reorder && i > 1; --i)
      std::swap(own[i - 1], own[rng.Below(i)]);
    for (Action& action : own) {
      const bool averaged =
          action.call == worker::CallKind::kAllReduce || action.call == worker::CallKind::kPush;
      if (script_.wait_in_round && player.rank == waiter && averaged) {
        action.kind = Action::Kind::kWaitForCall;
      }
      player.actions.push_back(action);
    }
    player.actions.push_back({Action::Kind::kEndRound, round});
    if (barrier) player.actions.push_back({Action::Kind::kBarrier, round});
  }
}

void ScriptedJob::WriteTensor(uint32_t round, uint32_t tensor, Timeline& rng,
                              std::vector<double>& value, std::vector<std::vector<Action>>& calls) {
  constexpr std::array kKinds = {worker::CallKind::kPush,      worker::CallKind::kPush,
                                 worker::CallKind::kAllReduce, worker::CallKind::kAllReduce,
                                 worker::CallKind::kStore,     worker::CallKind::kBroadcastFromHere,
                                 worker::CallKind::kPull};
  const net::Groups groups = script_.options.groups();
  // Some rounds only pull, and so get a grant for one direction.
  const worker::CallKind kind = groups.count > 1     ? worker::CallKind::kAllReduce
                                : script_.steps_only ? worker::CallKind::kPush
                                : RandomBits(script_.seed, round) % 5 == 0
                                    ? worker::CallKind::kPull
                                    : kKinds[rng.Below(kKinds.size())];
  const Rank root = rng.Below(players_.size());
  std::vector means(groups.count, std::vector<double>(value.size()));
  for (Rank rank = 0; rank < players_.size(); ++rank) {
    std::vector<double>& mean = means[groups.Of(rank)];
    const auto add = [&](worker::CallKind call) {
      calls[rank].push_back({Action::Kind::kCall, round, call, tensor, root});
    };
    const auto takes_part = [&] { return !script_.skip || !rng.OneIn(4); };
    const bool averaged = kind == worker::CallKind::kPush || kind == worker::CallKind::kAllReduce;
    if (kind != worker::CallKind::kPull && (averaged ? takes_part() : rank == root)) {
      add(kind);
      for (size_t i = 0; i < value.size(); ++i) {
        const double own = Contribution(round, tensor, rank, i);
        averaged ? mean[i] += own / groups.size : value[i] = own;
      }
    }
    if (kind == worker::CallKind::kBroadcastFromHere) {
      if (rank != root && takes_part()) add(worker::CallKind::kBroadcastToHere);
    } else if (kind != worker::CallKind::kAllReduce && takes_part()) {
      add(worker::CallKind::kPull);
    }
  }
  for (size_t i = 0; kind == worker::CallKind::kPush && i < value.size(); ++i)
    value[i] -= means[0][i];
  for (uint32_t group = 0; group < groups.count; ++group)
    expected_[{round, group * script_.tensors + tensor}] =
        kind == worker::CallKind::kAllReduce ? means[group] : value;
}

void ScriptedJob::Start(Cluster& cluster) {
  cluster_ = &cluster;
  Timeline& timeline = cluster.timeline;
  for (size_t index = 0; index < shards_.size(); ++index) {
    timeline.After(timeline.UpTo(absl::Milliseconds(3)), [this, index] {
      shards_[index] = &cluster_->AddShard(script_.shard_nodes[index], {.job = script_.name});
      ++started_;
    });
  }
  for (Player& player : players_) {
    timeline.After(timeline.UpTo(absl::Milliseconds(3)), [this, &player] { Join(player); });
  }
  timeline.RunUntil([&] { return started(); }, absl::Seconds(1));
}

void ScriptedJob::Join(Player& player) {
  const WorkerSetup setup{.job = script_.name,
                          .node = script_.worker_nodes[player.rank],
                          .rank = player.rank,
                          .options = script_.options,
                          .timeout = script_.timeout};
  WatchWait(player, ++player.waits, script_.timeout);
  player.process = &cluster_->AddWorker(setup, [this, &player](const absl::Status& status) {
    ++player.waits;
    if (!status.ok()) return;
    cluster_->timeline.After(cluster_->timeline.UpTo(script_.think), [this, &player] {
      player.process->Run([this, &player] {
        player.process->worker().Declare({.model = model_}, Blocking(player));
      });
    });
  });
  ++started_;
}

Completion ScriptedJob::Blocking(Player& player, absl::Duration then) {
  WatchWait(player, ++player.waits, script_.timeout);
  return [this, &player, then](const absl::Status& status) {
    ++player.waits;
    if (!status.ok() || player.process->exited()) return;
    cluster_->timeline.After(then + cluster_->timeline.UpTo(script_.think), [this, &player] {
      player.process->Run([this, &player] { Next(player); });
    });
  };
}

void ScriptedJob::WatchWait(Player& player, uint64_t wait, absl::Duration delay) {
  cluster_->timeline.After(delay, [this, &player, wait] {
    if (player.waits != wait) return;
    player.process->Run([this, &player, wait] {
      player.process->worker().CheckStall(cluster_->timeline.now(), absl::InfiniteDuration());
      WatchWait(player, wait, absl::Seconds(1));
    });
  });
}

void ScriptedJob::Next(Player& player) {
  worker::WorkerMember& worker = player.process->worker();
  if (player.actions.empty()) return worker.Stop();
  const Action action = player.actions.front();
  player.actions.pop_front();
  switch (action.kind) {
    case Action::Kind::kCall:
      MakeCall(player, action, nullptr);
      return Blocking(player)(absl::OkStatus());
    case Action::Kind::kMakeExact:
      worker.MakeRoundExact();
      return Next(player);
    case Action::Kind::kWaitForCall:
      return MakeCall(player, action, Blocking(player));
    case Action::Kind::kBarrier: {
      const uint32_t number = ++player.barriers_entered;
      return worker.Barrier(
          [this, number, go_on = Blocking(player)](const absl::Status& status) mutable {
            const bool early = std::ranges::any_of(
                players_, [&](const Player& other) { return other.barriers_entered < number; });
            if (status.ok() && early)
              absl::StrAppend(&problems_, "barrier ", number, " ended early. ");
            go_on(status);
          });
    }
    case Action::Kind::kEndRound: {
      // Some callers go on to the next round without waiting.
      const bool runs_ahead = script_.reorder && cluster_->timeline.OneIn(3);
      Completion go_on = Blocking(player, script_.compute);
      if (runs_ahead) std::exchange(go_on, nullptr)(absl::OkStatus());
      return worker.EndRound(
          [&player, go_on = std::move(go_on)](const absl::Status& status) mutable {
            if (status.ok()) ++player.rounds_finished;
            if (go_on) go_on(status);
          });
    }
  }
}

void ScriptedJob::MakeCall(Player& player, const Action& action, Completion then) {
  const model::TensorSpec& tensor = model_.tensors[action.tensor];
  std::vector<float> floats(tensor.elements(), NAN);
  for (size_t i = 0; worker::Uploads(action.call) && i < floats.size(); ++i) {
    floats[i] = Contribution(action.round, action.tensor, player.rank, i);
  }
  // Freed on completion, so that a sanitizer sees any later use.
  auto buffer = std::make_unique<std::string>(tensor.bytes(), '\0');
  kernels::Narrow(floats.data(), tensor.type, buffer->data(), floats.size());
  void* data = buffer->data();
  ++calls_open_;
  player.process->worker().Add({action.call, action.tensor, data,
                                [this, &player, action, buffer = std::move(buffer),
                                 then = std::move(then)](const absl::Status& status) mutable {
                                  --calls_open_;
                                  const bool alive = status.ok() && !player.process->exited();
                                  if (alive && worker::Downloads(action.call))
                                    CheckResult(action, player.rank, *buffer);
                                  if (then) then(status);
                                },
                                nullptr, action.root});
}

void ScriptedJob::CheckResult(const Action& action, Rank rank, const std::string& bytes) {
  received_at_[action.tensor] = cluster_->timeline.now();
  const std::pair key(action.round,
                      script_.options.groups().Of(rank) * script_.tensors + action.tensor);
  const std::string where =
      absl::StrCat("rank ", rank, ", round ", action.round, ", tensor ", action.tensor, ": ");
  if (results_.try_emplace(key, bytes).first->second != bytes) {
    absl::StrAppend(&problems_, where, "other bits than another rank's. ");
  }
  if (script_.final_tolerance && action.round + 1 < script_.rounds) return;
  const kernels::ElementType type = model_.tensors[action.tensor].type;
  const std::vector<double>& expected = expected_.at(key);
  std::vector<float> got(expected.size());
  kernels::Widen(type, {bytes.data(), 1}, got.data(), got.size());
  for (size_t i = 0; i < got.size(); ++i) {
    const double tolerance =
        (type == kernels::ElementType::kFloat32 ? 1e-5 : 4e-3) * (2 + std::abs(expected[i]));
    if (std::abs(got[i] - expected[i]) <= tolerance + script_.final_tolerance.value_or(0)) continue;
    return absl::StrAppend(&problems_, where, got[i], " for ", expected[i], " at ", i, ". ");
  }
}

bool ScriptedJob::ended() const {
  return started() && std::ranges::all_of(shards_, &Process::exited) &&
         std::ranges::all_of(players_, &Process::exited, &Player::process);
}

std::string ScriptedJob::Problems() const {
  std::string problems = problems_;
  const auto check = [&](const Process& process) {
    const absl::Status outcome = process.outcome().value_or(absl::UnknownError("has not ended"));
    if (!outcome.ok()) absl::StrAppend(&problems, process.node(), ": ", outcome.message(), ". ");
  };
  for (const Process* shard : shards_) check(*shard);
  for (const Player& player : players_) {
    check(*player.process);
    if (player.rounds_finished != script_.rounds) {
      absl::StrAppend(&problems, "rank ", player.rank, " finished ", player.rounds_finished,
                      " rounds. ");
    }
  }
  if (calls_open_ > 0) absl::StrAppend(&problems, calls_open_, " calls never completed. ");
  return problems;
}

}  // namespace banyan::sim
