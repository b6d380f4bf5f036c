#include "cli/workloads/train.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numbers>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "banyan/worker.h"
#include "base/json.h"
#include "base/random.h"
#include "base/status.h"
#include "base/system.h"
#include "cli/workloads/driver.h"
#include "cli/workloads/idx.h"
#include "cli/workloads/perceptron.h"
#include "cli/workloads/public_status.h"
#include "worker/settings.h"

namespace banyan::cli {
namespace {

constexpr size_t kLayers = Perceptron::kLayers;
constexpr std::string_view kMetrics = "metrics";
// The counts travel with the sums, since workers may have missed part of the epoch.
enum Metric { kLoss, kImages, kCorrect, kTested, kUntested, kEpoch, kMetricCount };
using Metrics = std::array<float, kMetricCount>;
// The outer optimizer under --local-steps has DiLoCo's settings (Douillard et al., 2023).
constexpr Sgd kOuter{.learning_rate = 0.7, .momentum = 0.9, .nesterov = true};

std::string WeightName(size_t layer) { return absl::StrCat("fc", layer + 1, ".weight"); }
std::string BiasName(size_t layer) { return absl::StrCat("fc", layer + 1, ".bias"); }

// The order is the same at every worker.
std::vector<uint32_t> Shuffled(size_t count, uint64_t seed) {
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = count; i > 1; --i) std::swap(order[i - 1], order[RandomBits(seed, i) % i]);
  return order;
}

// Each epoch has a round for every batch, or for every few under --local-steps, and one for its
// metrics. A round that only pulls comes before the last epoch's metrics, or before every epoch's
// where workers may hold different values.
class Trainer final : public Workload {
 public:
  Trainer(const TrainOptions& options, const DataSet& data, Perceptron& model, Worker& worker)
      : options_(options),
        data_(data),
        model_(model),
        worker_(worker),
        steps_per_epoch_((data.train.labels.size() - 1) / options.batch + 1),
        steps_in_round_(std::max(options.local_steps, 1U)),
        training_rounds_((steps_per_epoch_ - 1) / steps_in_round_ + 1),
        rounds_per_epoch_(training_rounds_ + (relaxation_.any ? 2 : 1)),
        shows_progress_(worker.rank() == 0 && !options.json && isatty(STDERR_FILENO) != 0) {}

  uint64_t rounds() const override {
    // Late gradients may add rounds, so the epochs' reports decide.
    if (relaxation_.any) return epoch_ < options_.epochs ? UINT64_MAX : 0;
    return options_.epochs * rounds_per_epoch_ + 1;
  }
  absl::Status Settle() override { return Await(last_round_); }

  absl::Status Declare() override {
    pulls_ = {};
    last_round_ = {};
    loss_ = images_ = 0;
    std::vector<Tensor> tensors = {{std::string(kMetrics), {kMetricCount}}};
    for (size_t index = 0; index < kLayers; ++index) {
      const int64_t outputs = Perceptron::kWidths[index + 1];
      Perceptron::Layer& layer = model_.layer(index);
      tensors.push_back({WeightName(index), {outputs, Perceptron::kWidths[index]}, layer.weight});
      tensors.push_back({BiasName(index), {outputs}, layer.bias});
    }
    for (Tensor& tensor : std::span(tensors).subspan(1)) tensor.local = options_.local_steps > 0;
    const Sgd sgd{
        .momentum = own_momentum_ ? 0 : 0.9, .weight_decay = 1e-4, .nesterov = !own_momentum_};
    BANYAN_RETURN_IF_ERROR(
        ToAbsl(worker_.Declare(tensors, {options_.local_steps > 0 ? kOuter : sgd})));
    epoch_ = worker_.round() / rounds_per_epoch_;
    if (options_.local_steps > 0) BANYAN_RETURN_IF_ERROR(ToAbsl(worker_.SetSamples(1)));
    start_ = start_.value_or(absl::Now());
    return absl::OkStatus();
  }

  absl::Status RunRound() override {
    const uint64_t round = worker_.round();
    if (!relaxation_.any)
      epoch_ = std::min<uint64_t>(round / rounds_per_epoch_, options_.epochs - 1);
    const uint64_t within = round - std::min(round, epoch_ * rounds_per_epoch_);
    if (within < training_rounds_) {
      BANYAN_RETURN_IF_ERROR(options_.local_steps > 0 ? TrainAlone(within * steps_in_round_)
                                                      : Train(within));
      return relaxation_.skips ? Settle() : absl::OkStatus();
    }
    if (relaxation_.any) return Meet();
    return round + 2 == rounds() ? PullExactParameters() : Report();
  }

 private:
  // The rate is rounded to float, so that ranks whose libraries differ in cos's last bit still
  // agree.
  double RateAt(uint64_t step) const {
    const double progress = static_cast<double>(epoch_ * steps_per_epoch_ + step) /
                            static_cast<double>(options_.epochs * steps_per_epoch_);
    // At the full rate, momentum on stale gradients diverges.
    return options_.learning_rate / (1 + relaxation_.staleness) *
           static_cast<float>((1 + std::cos(std::numbers::pi * progress)) / 2);
  }

  std::span<const uint32_t> BatchAt(uint64_t step) {
    const size_t images = data_.train.labels.size();
    if (std::exchange(ordered_for_, epoch_) != epoch_)
      order_ = Shuffled(images, RandomBits(~options_.seed, epoch_));
    if (shows_progress_)
      absl::FPrintF(stderr, "epoch %d: step %d of %d\r", epoch_ + 1, step + 1, steps_per_epoch_);
    absl::SleepFor(absl::Seconds(options_.compute_seconds));
    const size_t first = step * options_.batch;
    return std::span(order_).subspan(first, std::min<size_t>(options_.batch, images - first));
  }

  absl::Status Train(uint64_t step) {
    BANYAN_RETURN_IF_ERROR(ToAbsl(worker_.SetLearningRate(RateAt(step) * (own_momentum_ ? 5 : 1))));
    return Step(BatchAt(step));
  }

  // Runs plain SGD on this worker's images, and then a merge weighted by how many it has seen.
  absl::Status TrainAlone(uint64_t first) {
    size_t images = 0;
    for (uint64_t step = first; step < std::min(first + steps_in_round_, steps_per_epoch_);
         ++step) {
      const std::span<const uint32_t> own = OwnPart(BatchAt(step));
      if (own.empty()) continue;
      model_.LoadBatch(data_.train, own);
      BANYAN_RETURN_IF_ERROR(Forward());
      loss_ += model_.Evaluate(1 / static_cast<float>(own.size())).loss;
      images += own.size();
      for (size_t index = kLayers; index-- > 0;) {
        model_.Backward(index);
        model_.Descend(index, static_cast<float>(RateAt(step)));
      }
    }
    images_ += static_cast<double>(images);
    BANYAN_RETURN_IF_ERROR(ToAbsl(worker_.SetSamples(std::max(static_cast<double>(images), 1e-3))));
    for (size_t index = 0; index < kLayers; ++index) {
      worker_.Merge(WeightName(index), model_.layer(index).weight);
      worker_.Merge(BiasName(index), model_.layer(index).bias);
    }
    BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    return ToAbsl(worker_.SetSamples(1));
  }

  absl::StatusOr<Metrics> Measure() {
    std::vector<uint32_t> all(data_.test.labels.size());
    std::iota(all.begin(), all.end(), 0);
    BANYAN_ASSIGN_OR_RETURN(const int64_t correct, CountCorrect(OwnPart(all)));
    return Metrics{static_cast<float>(loss_), static_cast<float>(images_),
                   static_cast<float>(correct), static_cast<float>(OwnPart(all).size())};
  }

  absl::Status Report() {
    BANYAN_ASSIGN_OR_RETURN(Metrics means, Measure());
    worker_.AllReduce(kMetrics, means);
    BANYAN_RETURN_IF_ERROR(Await(worker_.EndRound()));
    return Print(epoch_ + 1, means);
  }

  // Ends an epoch of relaxed rounds. All pull the same weights, and then report on them. A worker
  // may come back between the two, or take the next epoch for its own, so both rounds are alike.
  absl::Status Meet() {
    BANYAN_RETURN_IF_ERROR(Await(last_round_));
    Metrics means{};
    for (means[kUntested] = 1;;) {
      means[kEpoch] = static_cast<float>(epoch_);
      BANYAN_RETURN_IF_ERROR(ToAbsl(worker_.MakeRoundExact()));
      worker_.AllReduce(kMetrics, means);
      BANYAN_RETURN_IF_ERROR(PullExactParameters());
      if (means[kUntested] == 0) break;
      BANYAN_ASSIGN_OR_RETURN(means, Measure());
    }
    epoch_ = static_cast<uint64_t>(std::lround(means[kEpoch])) + 1;
    return Print(epoch_, means);
  }

  absl::Status Print(uint64_t epoch, const Metrics& means) {
    loss_ = images_ = 0;
    const double loss = means[kImages] > 0 ? means[kLoss] / means[kImages] : 0;
    const double accuracy = means[kTested] > 0 ? means[kCorrect] / means[kTested] : 0;
    if (!std::isfinite(loss))
      return absl::AbortedError("the loss is no longer finite; lower --learning-rate");
    const double elapsed = absl::ToDoubleSeconds(absl::Now() - start_.value_or(absl::Now()));
    if (options_.json) {
      PrintLine(JsonLine({{"epoch", epoch},
                          {"elapsed_s", elapsed},
                          {"loss", loss},
                          {"test_accuracy", accuracy},
                          {"rank", worker_.rank()}}));
    } else if (worker_.rank() == worker_.attendance().throughout.front()) {
      PrintLine(absl::StrFormat("epoch %2d of %d   loss %.4f   test accuracy %.2f%%   %5.1f s",
                                epoch, options_.epochs, loss, 100 * accuracy, elapsed));
    }
    return absl::OkStatus();
  }

  std::span<const uint32_t> OwnPart(std::span<const uint32_t> all) const {
    const size_t first = all.size() * worker_.rank() / worker_.workers();
    return all.subspan(first, all.size() * (worker_.rank() + 1) / worker_.workers() - first);
  }

  // Each layer runs as soon as its new parameters have arrived.
  absl::Status Forward() {
    for (size_t index = 0; index < kLayers; ++index) {
      for (const Handle& pull : pulls_[index]) BANYAN_RETURN_IF_ERROR(Await(pull));
      model_.Forward(index);
    }
    return absl::OkStatus();
  }

  // Each layer's gradient is on its way while the layer before it is being computed.
  absl::Status Step(std::span<const uint32_t> batch) {
    model_.LoadBatch(data_.train, OwnPart(batch));
    BANYAN_RETURN_IF_ERROR(Forward());
    // The shards take the mean over workers, which this scale turns into the mean over the batch.
    const Perceptron::Score score =
        model_.Evaluate(static_cast<float>(worker_.workers()) / static_cast<float>(batch.size()));
    BANYAN_RETURN_IF_ERROR(Await(last_round_));
    for (size_t index = kLayers; index-- > 0;) {
      model_.Backward(index);
      Perceptron::Layer& layer = model_.layer(index);
      Pull(index);
      worker_.Push(BiasName(index), layer.bias_gradient);
      worker_.Push(WeightName(index), layer.weight_gradient);
    }
    last_round_ = worker_.EndRound();
    loss_ += score.loss;
    images_ += static_cast<double>(OwnPart(batch).size());
    return absl::OkStatus();
  }

  // Under compression, the workers' copy lags the shards' until a round pulls without pushing.
  absl::Status PullExactParameters() {
    BANYAN_RETURN_IF_ERROR(Await(last_round_));
    for (size_t index = 0; index < kLayers; ++index) Pull(index);
    return Await(worker_.EndRound());
  }

  void Pull(size_t index) {
    Perceptron::Layer& layer = model_.layer(index);
    pulls_[index] = {worker_.Pull(BiasName(index), layer.bias),
                     worker_.Pull(WeightName(index), layer.weight)};
  }

  absl::StatusOr<int64_t> CountCorrect(std::span<const uint32_t> rest) {
    constexpr size_t kImagesAtOnce = 500;
    int64_t correct = 0;
    while (!rest.empty()) {
      const size_t count = std::min(kImagesAtOnce, rest.size());
      model_.LoadBatch(data_.test, rest.first(count));
      BANYAN_RETURN_IF_ERROR(Forward());
      correct += model_.Evaluate(0).correct;
      rest = rest.subspan(count);
    }
    return correct;
  }

  const TrainOptions& options_;
  const DataSet& data_;
  Perceptron& model_;
  Worker& worker_;
  const Relaxation relaxation_ = Relaxation::OfJob();
  const uint64_t steps_per_epoch_;
  const uint64_t steps_in_round_;
  const uint64_t training_rounds_;  // An epoch has this many training rounds.
  const uint64_t rounds_per_epoch_;
  const bool shows_progress_;
  // Momentum on the shards as well as in the workers' feedback would diverge, so the shards then
  // take plain steps, five times as long.
  const bool own_momentum_ = worker::Settings().Text("feedback") == "ef21-momentum";
  std::array<std::array<Handle, 2>, kLayers> pulls_;
  Handle last_round_;
  uint64_t epoch_ = 0;
  std::optional<absl::Time> start_;
  std::optional<uint64_t> ordered_for_;  // `order_` was shuffled for this epoch.
  std::vector<uint32_t> order_;
  // These totals are of this epoch, at this worker.
  double loss_ = 0;
  double images_ = 0;
};

}  // namespace

absl::Status RunTrain(const TrainOptions& options, std::stop_token stop) {
  Driver driver(std::move(stop));
  if (options.epochs == 0 || options.batch == 0) {
    return Invalid("--epochs and --batch must be at least 1");
  }
  BANYAN_RETURN_IF_ERROR(ReadCompute(options.compute_seconds).status());
  BANYAN_ASSIGN_OR_RETURN(const DataSet data, LoadDataSet(options.data));
  // The model outlives the worker, which may be using its memory when an error returns early.
  Perceptron model(options.seed);
  Result<Worker> worker = Worker::Join();
  if (!worker.ok()) return ToAbsl(worker.status());
  Trainer trainer(options, data, model, *worker);
  return driver.Run(*worker, trainer);
}

}  // namespace banyan::cli
