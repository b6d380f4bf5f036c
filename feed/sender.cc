#include "feed/sender.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"
#include "feed/block.h"
#include "memory/borrowed_tensor.h"
#include "model/checksum.h"
#include "net/wire/bytes.h"

namespace banyan::feed {
namespace {

constexpr uint64_t kMaxReadInTurn = 2 * kMiB;
// However small a block is, it takes about as long as so many bytes.
constexpr uint64_t kMinBlockCost = kKiB;
constexpr uint64_t kChunksAhead = 2;
constexpr uint64_t kMinSentChunkBytes = kKiB;
// A smaller body is not worth a frame of its own.
constexpr uint64_t kMinBorrowed = kBandBytes / 2;
// A frame stands for at most so many times the credit that it costs. That bounds the work which a
// window of small changes can give a subscriber at once.
constexpr uint64_t kWorkForCredit = 16;

// A chunk takes half a millisecond on a link, which is what each hop adds to the delivery.
uint32_t ChooseChunkBytes(const proto::FeedOrder::Send& order) {
  const double wanted = order.rate_bps() > 0 ? order.rate_bps() / 8 / 2000 : kMiB;
  const uint64_t most = std::max(order.window_bytes() / net::kChunksPerWindow, kMinSentChunkBytes);
  return std::bit_floor(
      std::min(static_cast<uint64_t>(std::clamp<double>(wanted, 32 * kKiB, 512 * kKiB)), most));
}

}  // namespace

Sender::Sender(const proto::FeedOrder::Send& order, ImagePtr image, model::Regions wanted,
               std::optional<Trail> trail, net::Engine& engine)
    : image_(std::move(image)),
      wanted_(std::move(wanted)),
      has_base_(order.base() != 0),
      trail_(std::move(trail)),
      chunk_bytes_(ChooseChunkBytes(order)),
      engine_(engine) {}

void Sender::SetShare(double share) {
  has_share_ = true;
  std::string bytes;
  net::AppendBytes(bytes, share);
  const net::Frame rate{{.type = net::FrameType::kRate}, {}, engine_.pool().Copy(bytes)};
  for (const Tree& tree : trees_) engine_.Submit(tree.key, rate);
}

absl::StatusOr<Sender::Progress> Sender::Advance(absl::Time now) {
  if (std::exchange(turn_, now) != now) read_in_turn_ = 0;
  if (!has_share_ || trees_.empty() || has_reported_) return Progress::kWaiting;
  while (!exhausted() || filled_ > 0 || !ready_.empty()) {
    Tree& tree =
        *std::ranges::min_element(trees_, {}, [&](const Tree& each) { return Unsent(each); });
    if (Unsent(tree) >= kChunksAhead * chunk_bytes_) return Progress::kWaiting;
    while (ready_.empty() && !exhausted()) {
      if (read_in_turn_ >= kMaxReadInTurn) return Progress::kYielded;
      BANYAN_RETURN_IF_ERROR(Produce());
    }
    if (ready_.empty()) EndFrame();
    if (ready_.empty()) break;
    do {
      tree.submitted += net::CreditCost(ready_.front());
      engine_.Submit(tree.key, std::move(ready_.front()));
      ready_.pop_front();
    } while (!ready_.empty() && BlockFrame{ready_.front().header.kind} == BlockFrame::kBodies);
  }
  has_reported_ = std::ranges::all_of(trees_, [&](const Tree& tree) { return Unsent(tree) == 0; });
  return has_reported_ ? Progress::kSent : Progress::kWaiting;
}

absl::Status Sender::Produce() {
  read_in_turn_ += kMinBlockCost;
  if (!cut_) {
    if (parts_.size() == 0) parts_ = image_->PartsFor(wanted_[next_region_++]);
    if (parts_.size() > 0) BeginPart();
    return absl::OkStatus();
  }
  Cut& cut = *cut_;
  if (std::exchange(checked_part_, cut.part) != cut.part) checked_blocks_ = 0;
  if (checked_blocks_) {
    BANYAN_ASSIGN_OR_RETURN(const uint64_t bytes, image_->Check(cut.part, (*checked_blocks_)++));
    read_in_turn_ += bytes;
    if (bytes > 0) return absl::OkStatus();
    checked_blocks_.reset();
  }
  BANYAN_RETURN_IF_ERROR(AddBand(cut, cut.bands.first++));
  if (cut.bands.size() == 0) cut_.reset();
  return absl::OkStatus();
}

void Sender::BeginPart() {
  const size_t part = parts_.first++;
  const model::Box& held = image_->parts()[part].box;
  std::optional<model::Box> box = model::Intersection(held, wanted_[next_region_ - 1].box);
  if (!box) return;
  const model::Bands bands(held, kBandBytes);
  const model::Interval bytes = model::ExtentIn(held, *box);
  cut_ = {part, *std::move(box), {bands.Holding(bytes.first), bands.Holding(bytes.end - 1) + 1}};
}

absl::Status Sender::AddBand(const Cut& cut, uint64_t band) {
  const model::Box& held = image_->parts()[cut.part].box;
  const model::Box all = model::Bands(held, kBandBytes)[band];
  const std::optional<model::Box> box = model::Intersection(all, cut.box);
  if (!box) return absl::OkStatus();
  const Units* changed = trail_ ? trail_->ChangesOf(cut.part, band) : nullptr;
  BANYAN_ASSIGN_OR_RETURN(const std::byte* const start,
                          image_->Read(cut.part, model::ExtentIn(held, all), read_));
  const std::span<const std::byte> bytes = model::Gather(start, all, *box, gathered_);
  read_in_turn_ += bytes.size();
  const uint64_t room = chunk_bytes_ - kMaxBlockHeaderBytes;
  const std::optional<uint64_t> known = image_->ChecksumOf(cut.part, band);
  const auto checksum = [&](const model::Box& block, std::span<const std::byte> own) {
    return known && block == all ? *known : model::Checksum(own);
  };
  if (has_base_ && !trail_) {
    AddBlock(cut.part, *box, checksum(*box, bytes), {});
    return absl::OkStatus();
  }
  // A block that does not fit in a frame goes as several. One of the band's units may be in two of
  // a block's.
  const bool fits =
      bytes.size() <= room || (changed && 2 * changed->size() * kMaxChangeBytes <= room);
  const model::Bands blocks(*box, fits ? kBandBytes : room / 2);
  for (uint64_t index = 0; index < blocks.size(); ++index) {
    const model::Box block = blocks[index];
    const model::Interval extent = model::ExtentIn(*box, block);
    const std::span<const std::byte> own = bytes.subspan(extent.first, extent.size());
    std::span<const std::byte> body = own;
    if (changed != nullptr) {
      if (block != all) ChangesWithin(*changed, all, block, units_);
      const Units& units = block != all ? units_ : *changed;
      changes_.resize(std::max(changes_.size(), units.size() * kMaxChangeBytes));
      const size_t size = WriteChanges(units, own, changes_.data()) - changes_.data();
      if (size < own.size()) body = std::as_bytes(std::span(changes_).first(size));
    }
    AddBlock(cut.part, block, checksum(block, own), body);
  }
  return absl::OkStatus();
}

void Sender::AddBlock(size_t part, const model::Box& box, uint64_t checksum,
                      std::span<const std::byte> body) {
  CHECK(kMaxBlockHeaderBytes + body.size() <= chunk_bytes_);
  if (filled_ + kMaxBlockHeaderBytes + body.size() > chunk_bytes_) EndFrame();
  const bool apart = Borrow(part, body);
  if (open_.empty()) open_ = engine_.pool().Take(chunk_bytes_);
  auto* const start = reinterpret_cast<uint8_t*>(open_.data());
  uint8_t* const out = WriteBlockHeader(wanted_[next_region_ - 1].entry, box, checksum, body.size(),
                                        apart, start + filled_);
  if (apart) body = {};
  std::ranges::copy(body, reinterpret_cast<std::byte*>(out));
  filled_ = out + body.size() - start;
  stands_for_ += std::max(model::Volume(box), kMinBlockCost);
  if (stands_for_ >= kWorkForCredit * chunk_bytes_) EndFrame();
}

bool Sender::Borrow(size_t part, std::span<const std::byte> body) {
  const std::byte* const own = image_->StableBytes(part);
  const uint64_t size = model::Volume(image_->parts()[part].box);
  if (own == nullptr || body.size() < kMinBorrowed || std::less()(body.data(), own) ||
      !std::less()(body.data(), own + size))
    return false;
  const bool follows =
      borrowed_part_.data() == own && bodies_.data() + bodies_.size() == body.data();
  if (!bodies_.empty() && (!follows || bodies_.size() + body.size() > chunk_bytes_)) EndFrame();
  // One loan serves all of a part, since a card's registrations last only as long as that does.
  if (borrowed_part_.data() != own || borrowed_part_.size() != size) {
    static const absl::Status kUnheard;
    borrowed_part_ = memory::BorrowedTensor::Lend(
        const_cast<std::byte*>(own), size, [image = image_](const absl::Status&) {}, kUnheard);
  }
  bodies_ = borrowed_part_.Slice(body.data() - bodies_.size() - own, bodies_.size() + body.size());
  return true;
}

void Sender::EndFrame() {
  if (filled_ == 0) return;
  const auto add = [&](BlockFrame kind, uint64_t least_cost, memory::Payload payload) {
    ready_.push_back({{.type = net::FrameType::kData,
                       .position = image_->version().stamp(),
                       .min_cost_log2 = static_cast<uint8_t>(std::bit_width(least_cost) - 1),
                       .kind = static_cast<uint16_t>(kind)},
                      {},
                      std::move(payload)});
  };
  const uint64_t cost = std::min<uint64_t>(stands_for_ / kWorkForCredit, chunk_bytes_);
  if (bodies_.empty()) {
    add(BlockFrame::kBlocks, cost, std::exchange(open_, {}).Slice(0, filled_));
  } else {
    add(BlockFrame::kBlocksBeforeBodies, 1, engine_.pool().Copy(open_.view().substr(0, filled_)));
    add(BlockFrame::kBodies, cost, std::exchange(bodies_, {}));
  }
  filled_ = stands_for_ = 0;
}

}  // namespace banyan::feed
