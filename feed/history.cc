#include "feed/history.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"

namespace banyan::feed {
namespace {

constexpr uint32_t kNewPart = UINT32_MAX;
constexpr uint64_t kComparedInTurn = 2 * kMiB;
// However small a band is, it takes about as long as so many bytes.
constexpr uint64_t kMinBandCost = kKiB;

// Older steps are dropped beyond this count, or a part of the snapshot's size. The changes of so
// many would hardly be smaller than the version.
constexpr size_t kMaxSteps = 256;
constexpr uint64_t kSnapshotsForHistory = 4;
constexpr uint64_t kMinHistoryBytes = kMiB;
// Each unfinished step keeps a snapshot alive.
constexpr std::ptrdiff_t kMaxUnfinishedSteps = 2;

}  // namespace

Step::Step(SnapshotPtr before, SnapshotPtr after)
    : from_(before->version().stamp()),
      to_(after->version().stamp()),
      before_(std::move(before)),
      after_(std::move(after)) {
  absl::flat_hash_map<std::pair<uint64_t, model::Box>, uint32_t> known;
  const bool same_parts = before_->duty() == after_->duty();
  for (uint32_t part = 0; !same_parts && part < before_->parts().size(); ++part)
    known[{before_->parts()[part].identity, before_->parts()[part].box}] = part;
  for (const Part& part : after_->parts()) {
    const auto found = same_parts ? known.end() : known.find({part.identity, part.box});
    earlier_.push_back(same_parts             ? earlier_.size()
                       : found == known.end() ? kNewPart
                                              : found->second);
  }
  first_band_ =
      NumberBands(after_->parts(), [&](size_t part) { return earlier_[part] != kNewPart; });
  uncompared_ = first_band_.back();
  bands_.resize(uncompared_);
  bytes_ = bands_.size() * sizeof(Band) + earlier_.size() * (sizeof(uint32_t) + sizeof(uint64_t));
  if (uncompared_ == 0) Abandon();
}

std::optional<size_t> Step::Earlier(size_t part) const {
  return earlier_[part] == kNewPart ? std::nullopt : std::optional<size_t>(earlier_[part]);
}

const Units* Step::ChangesOf(size_t part, uint64_t band) {
  if (earlier_[part] == kNewPart) return nullptr;
  Band& found = bands_[first_band_[part] + band];
  if (!finished() && !std::exchange(found.compared, true)) {
    const model::Box& box = after_->parts()[part].box;
    const model::Interval bytes = model::ExtentIn(box, model::Bands(box, kBandBytes)[band]);
    found.listed =
        FindChanges(before_->StableBytes(earlier_[part]) + bytes.first,
                    {after_->StableBytes(part) + bytes.first, bytes.size()}, scratch_, found.units);
    bytes_ += found.units.size() * sizeof(uint16_t);
    if (--uncompared_ == 0) Abandon();
  }
  return found.listed ? &found.units : nullptr;
}

void Step::Advance(uint64_t bytes) {
  for (uint64_t done = 0; done < bytes && !finished(); ++next_band_) {
    while (next_band_ == first_band_[next_part_ + 1]) ++next_part_;
    if (bands_[next_band_].compared) continue;
    done += std::clamp(model::Volume(after_->parts()[next_part_].box), kMinBandCost, kBandBytes);
    ChangesOf(next_part_, next_band_ - first_band_[next_part_]);
  }
}

const Units* Trail::ChangesOf(size_t part, uint64_t band) {
  const Units* all = nullptr;
  for (const std::shared_ptr<Step>& step : steps_) {
    const Units* const own = step->ChangesOf(part, band);
    if (own == nullptr) return nullptr;
    part = step->Earlier(part).value_or(0);
    if (all != nullptr) {
      spare_.clear();
      std::ranges::set_union(*all, *own, std::back_inserter(spare_));
      merged_.swap(spare_);
    }
    all = all == nullptr ? own : &merged_;
  }
  return all;
}

void History::Add(const ImagePtr& image) {
  const SnapshotPtr before =
      std::exchange(newest_, std::dynamic_pointer_cast<const Snapshot>(image));
  if (!before || !newest_) return steps_.clear();
  steps_.push_back(std::make_shared<Step>(before, newest_));
  if (std::ssize(steps_) > kMaxUnfinishedSteps) steps_.rbegin()[kMaxUnfinishedSteps]->Abandon();
  uint64_t snapshot_bytes = 0;
  for (const Part& part : newest_->parts()) snapshot_bytes += model::Volume(part.box);
  const uint64_t most = std::max(snapshot_bytes / kSnapshotsForHistory, kMinHistoryBytes);
  uint64_t bytes = 0;
  for (const std::shared_ptr<Step>& step : steps_) bytes += step->bytes();
  for (; steps_.size() > 1 && (bytes > most || steps_.size() > kMaxSteps); steps_.pop_front())
    bytes -= steps_.front()->bytes();
}

std::optional<Trail> History::Between(uint64_t base, uint64_t stamp) const {
  std::vector<std::shared_ptr<Step>> steps;
  for (const std::shared_ptr<Step>& step : steps_ | std::views::reverse) {
    if (step->to() == stamp || !steps.empty()) steps.push_back(step);
    if (!steps.empty() && step->from() == base) return Trail(std::move(steps));
  }
  return std::nullopt;
}

bool History::finished() const {
  return std::ranges::all_of(steps_ | std::views::reverse | std::views::take(kMaxUnfinishedSteps),
                             &Step::finished);
}

void History::Advance() {
  const auto open = std::ranges::find(steps_, false, &Step::finished);
  if (open != steps_.end()) (*open)->Advance(kComparedInTurn);
}

}  // namespace banyan::feed
