// Banyan's C++ client: everything that a training program needs. C++17; link with -lbanyan.
//
//   auto worker = banyan::Worker::Join();
//   worker->Declare({{"w", {784, 10}, weights}}, {banyan::Sgd{0.1}});
//   for (each step) {
//     worker->Pull("w", weights);
//     worker->Push("w", gradient);
//     worker->EndRound().Wait();
//   }
//   worker->Close();
//
// Rounds. Every call on a tensor belongs to the worker's current round, and EndRound moves on to
// the next. All workers go through the same rounds. Within one they may make their calls in any
// order, though the same order is fastest. In a round, a worker sends a tensor at most once and
// receives it at most once, and all workers that send a tensor send it with the same call.
//
// Relaxed rounds. Under Options::staleness, quorum, deadline_seconds or asynchronous, a worker need
// not wait for the slowest. Pull and AllReduce then give the newest results, which version()
// numbers, and only after EndRound. A round with a Broadcast or MakeRoundExact still waits for all.
// Under the last three, round() skips the rounds that a worker has missed, so wait for each before
// reading it.
//
// Buffers. Data moves straight from and into the caller's memory. From a call until its handle is
// done, the buffer must stay alive and the caller must not write it, nor read one that is being
// received into. That holds for a call that fails, too.
//
// GPUs. A call on a GPU's memory takes effect after the work that its stream has at that moment,
// and holds up neither the caller nor the stream. Once its handle is done, work on any stream may
// use the buffer.
//
// Faults. Calls outlast the loss of a relay, a link, the scheduler or another worker: they only
// take longer. A worker that starts late or anew learns from round() where the job is. Where the
// job has had to go back to a checkpoint, or has gone on without this worker, all calls complete
// with kRewound until the next Declare.
//
// Errors. A call with a bad argument is refused with kInvalidArgument and has no other effect. Any
// other error but kTableFull ends this worker: every handle then completes with it, as does every
// later call. No wait is endless: when no data has moved for Options::timeout_seconds, the job
// fails and the message names who was missing.
//
// Threads. Any thread may call a Worker or wait on a Handle. The library runs threads of its own,
// installs no signal handler, and throws nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "banyan/abi.h"
#include "banyan/handle.h"
#include "banyan/options.h"
#include "banyan/types.h"

namespace banyan {
inline namespace v1 {

// A Worker is one rank of a job.
class Worker {
 public:
  // Blocks until every rank and shard of a new job has reached the scheduler.
  static Result<Worker> Join(const Options& options = {});

  int rank() const { return banyan_rank(state_.get()); }
  int workers() const { return banyan_workers(state_.get()); }
  // Returns the number of the current round, from 0 at the job's start. Declare sets it.
  uint64_t round() const { return banyan_round(state_.get()); }
  // Returns how many of the job's rounds the results of this worker's last one hold.
  uint64_t version() const { return banyan_version(state_.get()); }
  // Returns who took part in the last of those rounds, or else in the first to come.
  Attendance attendance() const;

  // Names the job's tensors and tables, and gives an optimizer for each parameter group. Every rank
  // calls it, with the same arguments, before any call below. It blocks until all have.
  //
  // In a new job, the lowest rank's initial values count: they go to the shards, and overwrite
  // every other rank's. In one that is under way or restored, the shards' values overwrite them
  // all.
  Status Declare(const std::vector<Tensor>& tensors, const std::vector<Optimizer>& optimizers = {},
                 const std::vector<Table>& tables = {});

  // Sends this worker's gradient. The shards step the tensor with the mean over all workers, in
  // which a worker that ends the round without pushing counts as zeros. A tensor that nobody
  // pushes is not stepped.
  Handle Push(std::string_view tensor, ConstBuffer gradient) {
    return Call(BANYAN_PUSH, tensor, gradient);
  }

  // Receives the tensor's value as this round leaves it, bit for bit the same at every worker. A
  // stepped tensor arrives as soon as all have pushed it, and any other once all have ended the
  // round. Calling Pull before Push makes sure that no copy is needed.
  Handle Pull(std::string_view tensor, Buffer value) { return Call(BANYAN_PULL, tensor, value); }

  // Replaces the buffer with its mean over all workers; one that ends the round without this call
  // counts as zeros. The tensor's value on the shards is not touched.
  Handle AllReduce(std::string_view tensor, Buffer values) {
    return Call(BANYAN_ALL_REDUCE, tensor, values);
  }

  // Copies rank `root`'s buffer to every other worker's, and makes it the tensor's value.
  Handle Broadcast(std::string_view tensor, Buffer value, int root) {
    return Call(BANYAN_BROADCAST, tensor, value, root);
  }

  // Makes the buffer the tensor's value, and sends it only to those who pull. One worker calls it.
  // It completes with the round.
  Handle Store(std::string_view tensor, ConstBuffer value) {
    return Call(BANYAN_STORE, tensor, value);
  }

  // Pushes a local tensor's last received value less `values` as a gradient, and pulls the new
  // value into them. With Sgd{1} that is the mean of the workers' values.
  Handle Merge(std::string_view tensor, Buffer values) {
    return Call(BANYAN_MERGE, tensor, values);
  }

  // Receives a row for each key, as the rounds that this worker has ended leave it, and first waits
  // for those. Under staleness it may lack as many of them as a Pull. It belongs to no round, so
  // other workers need not call it.
  Handle Lookup(std::string_view table, Keys keys, Buffer rows) {
    return Rows(false, table, keys, rows);
  }

  // Sends a gradient for each key, once in a round, and is done on return. Those of the same key
  // add up. The shards step only the rows that somebody pushes, with the mean over all workers.
  Handle PushRows(std::string_view table, Keys keys, ConstBuffer gradients) {
    return Rows(true, table, keys, gradients);
  }

  // Weighs this worker by so many samples in all means, from the current round on. Every rank calls
  // it, before sending anything in the round.
  Status SetSamples(double samples) {
    return Handle(banyan_set_samples(state_.get(), samples)).Wait();
  }

  // Sets a group's learning rate from the current round on. Call it before sending anything in the
  // round, with the same value at every rank.
  Status SetLearningRate(double rate, size_t group = 0) {
    return Handle(banyan_set_learning_rate(state_.get(), group, rate)).Wait();
  }

  // Under lossy compression, sends the current round uncompressed: with all that earlier rounds
  // held back, and with the shards' exact values for every Pull. Every rank calls it, before
  // sending anything in the round. A Pull of a tensor that nobody pushes is always exact. Where
  // rounds are relaxed, this one waits for all workers.
  Status MakeRoundExact() { return Handle(banyan_make_round_exact(state_.get())).Wait(); }

  // Ends this worker's round. The handle is done when all the round's calls are, and fails if any
  // of them failed or was refused, so it is enough to check this one. Calls for the next round may
  // follow at once. With 16 rounds and barriers unfinished, it first waits for the oldest.
  [[nodiscard]] Handle EndRound() { return Handle(banyan_end_round(state_.get())); }

  // The handle is done when every worker has called Barrier as many times since the same EndRound.
  // It does not wait for rounds. A late joiner has no part in barriers until it has ended a round.
  [[nodiscard]] Handle Barrier() { return Handle(banyan_barrier(state_.get())); }

  // The handle is done when a checkpoint is on the disk that holds all the rounds this worker has
  // ended, and no more if it waits. One rank's call is enough, unless others go on to a Broadcast
  // or a Store meanwhile. If no checkpoint can be written, the job goes on.
  [[nodiscard]] Handle Checkpoint() { return Handle(banyan_checkpoint(state_.get())); }

  // Waits for the rounds that this worker has ended, and leaves the job, which finishes when all
  // have left. Leaving before a round that others go on to fails the job, unless min_workers
  // remain. Leaving in mid-round counts as dying. The destructor does the same and drops the
  // status.
  Status Close() { return Handle(banyan_close(state_.get())).Wait(); }

 private:
  explicit Worker(banyan_worker* state) : state_(state, banyan_destroy) {}

  template <typename Void>
  Handle Call(int kind, std::string_view tensor, BasicBuffer<Void> buffer, int root = 0) {
    return Handle(banyan_call(state_.get(), kind, tensor.data(), tensor.size(),
                              const_cast<void*>(buffer.data), buffer.bytes, buffer.stream, root));
  }

  template <typename Void>
  Handle Rows(bool pushes, std::string_view table, Keys keys, BasicBuffer<Void> rows) {
    return Handle(banyan_rows(state_.get(), pushes, table.data(), table.size(), keys.data,
                              keys.count, const_cast<void*>(rows.data), rows.bytes));
  }

  std::unique_ptr<banyan_worker, void (*)(banyan_worker*)> state_;
};

inline Result<Worker> Worker::Join(const Options& options) {
  banyan_worker* state = nullptr;
  Status status = Handle(internal::JoinWith(options, banyan_join, &state)).Wait();
  if (!status.ok()) return status;
  return Worker(state);
}

inline Attendance Worker::attendance() const {
  std::vector<int> by_rank(workers());
  banyan_attendance(state_.get(), by_rank.data());
  Attendance attendance;
  for (int rank = 0; rank < workers(); ++rank) {
    if (by_rank[rank] == BANYAN_THROUGHOUT) attendance.throughout.push_back(rank);
    if (by_rank[rank] == BANYAN_PARTLY) attendance.partly.push_back(rank);
  }
  return attendance;
}

inline Status Worker::Declare(const std::vector<Tensor>& tensors,
                              const std::vector<Optimizer>& optimizers,
                              const std::vector<Table>& tables) {
  std::vector<banyan_tensor> plain_tensors;
  plain_tensors.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    const Buffer place = tensor.initial.value_or(tensor.resumed.value_or(Buffer(nullptr, 0)));
    plain_tensors.push_back(
        {tensor.name.data(), tensor.name.size(), tensor.shape.data(), tensor.shape.size(),
         static_cast<int>(tensor.type), tensor.group, tensor.priority, tensor.exact,
         tensor.initial.has_value(), tensor.initial || tensor.resumed, place.data, place.bytes,
         place.stream, tensor.gpu.has_value(), tensor.gpu.value_or(0), tensor.local, false});
  }
  std::vector<banyan_optimizer> plain_optimizers;
  for (const Optimizer& optimizer : optimizers) {
    if (const Sgd* sgd = std::get_if<Sgd>(&optimizer)) {
      plain_optimizers.push_back({BANYAN_SGD, sgd->learning_rate, sgd->weight_decay, sgd->momentum,
                                  sgd->dampening, sgd->nesterov, 0, 0, 0, 0, 0});
    } else if (const Adam* adam = std::get_if<Adam>(&optimizer)) {
      plain_optimizers.push_back({BANYAN_ADAM, adam->learning_rate, adam->weight_decay, 0, 0, 0,
                                  adam->beta1, adam->beta2, adam->epsilon, 0, 0});
    } else if (const AdamW* adamw = std::get_if<AdamW>(&optimizer)) {
      plain_optimizers.push_back({BANYAN_ADAMW, adamw->learning_rate, adamw->weight_decay, 0, 0, 0,
                                  adamw->beta1, adamw->beta2, adamw->epsilon, 0, 0});
    } else if (const Adagrad* adagrad = std::get_if<Adagrad>(&optimizer)) {
      plain_optimizers.push_back({BANYAN_ADAGRAD, adagrad->learning_rate, 0, 0, 0, 0, 0, 0,
                                  adagrad->epsilon, adagrad->learning_rate_decay,
                                  adagrad->initial_accumulator});
    }
  }
  std::vector<banyan_table> plain_tables;
  plain_tables.reserve(tables.size());
  for (const Table& table : tables) {
    plain_tables.push_back({table.name.data(), table.name.size(), table.width, table.group,
                            table.scale, table.seed, table.max_bytes});
  }
  return Handle(banyan_declare(state_.get(), plain_tensors.data(), plain_tensors.size(),
                               plain_optimizers.data(), plain_optimizers.size(),
                               plain_tables.data(), plain_tables.size(), false))
      .Wait();
}

}  // namespace v1
}  // namespace banyan
