// What a halted job does next, by a table of cases.
#include "scheduler/job/decision.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <functional>

#include "absl/functional/overload.h"

namespace banyan::scheduler {
namespace {

constexpr absl::Time kHaltedAt = absl::UnixEpoch();

// A job of three workers and one shard, all of which have finished five rounds and are here.
struct Halt {
  Halt() {
    membership.set_epoch(1);
    server->registration.set_role(proto::ROLE_SHARD);
    server->registration.set_identity(9);
    server->position.emplace().set_since(1);
    server->position->set_rounds(5);
    server->position->set_seeded(true);
    roster.AddServer(server);
    roster.shards.emplace_back().set_holder(9);
    roster.shards.back().set_since(1);
    for (Rank rank = 0; rank < 3; ++rank) {
      const auto worker = std::make_shared<Peer>();
      worker->options = net::JobOptions().With("workers", "3").value();
      *worker->registration.mutable_options() = worker->options.ToProto();
      worker->registration.set_role(proto::ROLE_WORKER);
      worker->registration.set_rank(rank);
      worker->Declare();
      worker->position.emplace().set_veteran(true);
      worker->position->set_rounds(5);
      REQUIRE(roster.AddWorker(worker).ok());
    }
  }

  void Allow(std::string_view option, const std::string& text) {
    proto::Registration terms = roster.terms();
    *terms.mutable_options() = roster.options().With(option, text).value().ToProto();
    roster.set_terms(terms);
  }
  void LoseWorker(Rank rank) { roster.Remove(*PeerPtr(roster.workers().at(rank)), "died"); }
  void LoseShard(bool silently) {
    server->session = silently ? Peer::Session::kSilent : Peer::Session::kClosed;
    roster.Remove(*server, "is lost");
    findings.shard_lost_at = kHaltedAt - absl::Seconds(2);
    findings.closed_shards = silently ? 0 : 1;
  }
  void RestartWorkers() {
    for (const auto& [rank, worker] : roster.workers()) worker->position->Clear();
    findings.new_workers = true;
  }

  std::string Outcome() const {
    HaltedJob job{.roster = roster,
                  .membership = membership,
                  .workers = HaltedWorkers::Of(roster),
                  .findings = findings,
                  .some_have_left = !roster.leavers().empty(),
                  .last_arrival = kHaltedAt,
                  .peer_timeout = absl::Seconds(10)};
    job.resumption = FindResumption(roster, job.workers, findings.reloaded);
    job.findings = Observe(job, true, kHaltedAt);
    return std::visit<std::string>(
        absl::Overload{
            [](const next::Wait& step) {
              return absl::StrCat("wait ", absl::FormatDuration(step.until - kHaltedAt), ": ",
                                  step.reason);
            },
            [](const next::RewindWorkers& step) { return "rewind: " + step.reason; },
            [](const next::LoadShards& step) { return step.afresh ? "start afresh" : "load"; },
            [](const next::Resume& step) { return step.winding_down ? "wind down" : "resume"; },
            [](const next::Fail& step) { return absl::StrCat("fail: ", step.cause.message()); }},
        Decide(job, kHaltedAt));
  }

  Roster roster;
  proto::Membership membership;
  Findings findings;
  const PeerPtr server = std::make_shared<Peer>();
};

TEST_CASE("A halted job's next step follows from what its members say") {
  const auto [name, arrange, outcome] = GENERATE(table<std::string, std::function<void(Halt&)>, std::string>({
      {"all are here", [](Halt&) {}, "resume"},
      {"a worker that it needs has died", [](Halt& h) { h.LoseWorker(1); }, "wait inf: worker 1"},
      {"a worker that it can spare has died", [](Halt& h) { h.Allow("min-workers", "2"); h.LoseWorker(1); }, "resume"},
      {"a quorum remains", [](Halt& h) { h.Allow("quorum", "2"); h.LoseWorker(1); }, "resume"},
      {"a worker has yet to declare", [](Halt& h) { h.roster.workers().at(2)->Undeclare(); }, "wait inf: no declaration yet from rank 2"},
      {"new workers are enough, and more may be starting", [](Halt& h) { h.Allow("min-workers", "2"); h.LoseWorker(1); h.RestartWorkers(); }, "wait 3s"},
      {"a worker has left in good order", [](Halt& h) { h.roster.MarkLeft(0); }, "resume"},
      {"one has left, and another has died since", [](Halt& h) { h.roster.MarkLeft(0); h.LoseWorker(1); }, "wind down"},
      {"the same, and a round is wanted", [](Halt& h) { h.roster.MarkLeft(0); h.LoseWorker(1); h.findings.round_wanted = true; }, "wait inf"},
      {"the shards have gone back", [](Halt& h) { h.server->position->set_rounds(2); h.findings.reloaded = true; }, "rewind: a shard was lost"},
      {"a shard has only just gone", [](Halt& h) { h.LoseShard(false); h.findings.shard_lost_at.reset(); }, "wait 1s"},
      {"one has only just gone, long after another fell silent", [](Halt& h) { h.LoseShard(false); h.findings.closed_shards = 0; }, "wait 1s"},
      {"a shard has died with the only copy", [](Halt& h) { h.LoseShard(false); }, "fail: shard 0"},
      {"a shard has fallen silent with the only copy", [](Halt& h) { h.LoseShard(true); }, "wait inf: shard 0"},
      {"a shard has died, and there are checkpoints", [](Halt& h) { h.LoseShard(false); h.membership.set_checkpoints(true); }, "load"},
      {"all have fallen silent, as in a suspension", [](Halt& h) { h.LoseShard(true); h.membership.set_checkpoints(true); h.roster.ClearWorkers(); }, "wait inf"},
      {"a shard has died, and so has everybody who knew its state", [](Halt& h) { h.LoseShard(false); h.RestartWorkers(); }, "start afresh"},
  }));
  CAPTURE(name);
  Halt halt;
  arrange(halt);
  CHECK_THAT(halt.Outcome(), Catch::Matchers::StartsWith(outcome));
}

}  // namespace
}  // namespace banyan::scheduler
