// A Sender is a source's side of one leg of a delivery. It cuts what it has of the wanted regions
// into blocks. Each frame of them goes down whichever tree has room, so faster trees carry more.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "feed/history.h"
#include "feed/image.h"
#include "net/engine/engine.h"

namespace banyan::feed {

class Sender {
 public:
  enum class Progress {
    kWaiting,  // The sender needs its share, or room in a tree.
    kYielded,  // The sender has stopped only so that the member can see to other work.
    kSent,     // All has been sent. Advance returns this once.
  };

  // Where the order has a base and there is no trail from that, only checksums are sent. The engine
  // outlives the sender.
  Sender(const proto::FeedOrder::Send& order, ImagePtr image, model::Regions wanted,
         std::optional<Trail> trail, net::Engine& engine);

  void OnTreeOpened(const net::TreeKey& tree) { trees_.push_back({tree}); }
  // Nothing is sent before the first call.
  void SetShare(double share);
  absl::StatusOr<Progress> Advance(absl::Time now);
  // Returns whether the sender has made all its frames.
  bool exhausted() const { return next_region_ == wanted_.size() && !cut_ && parts_.size() == 0; }

 private:
  struct Tree {
    net::TreeKey key;
    uint64_t submitted = 0;  // The amount is counted in credit.
  };
  // A Cut is what is left of one part's bands that a region touches.
  struct Cut {
    size_t part;
    model::Box box;
    model::Interval bands;
  };

  // Does a little work toward the next frame.
  absl::Status Produce();
  void BeginPart();
  absl::Status AddBand(const Cut& cut, uint64_t band);
  void AddBlock(size_t part, const model::Box& box, uint64_t checksum,
                std::span<const std::byte> body);
  // Adds the body to `bodies_` if it is best sent from the image's own memory, and says so.
  bool Borrow(size_t part, std::span<const std::byte> body);
  void EndFrame();
  uint64_t Unsent(const Tree& tree) const { return tree.submitted - engine_.SentDown(tree.key, 0); }

  const ImagePtr image_;
  const model::Regions wanted_;
  const bool has_base_;
  std::optional<Trail> trail_;
  const uint32_t chunk_bytes_;
  net::Engine& engine_;
  std::vector<Tree> trees_;
  bool has_share_ = false;
  bool has_reported_ = false;

  size_t next_region_ = 0;
  model::Interval parts_;  // These parts are left for the region before `next_region_`.
  std::optional<Cut> cut_;
  // The image has checked so many blocks of this part, or all where there is no count.
  size_t checked_part_ = SIZE_MAX;
  std::optional<size_t> checked_blocks_;

  memory::Payload open_;  // `filled_` bytes of the open frame stand for `stands_for_` bytes.
  size_t filled_ = 0;
  uint64_t stands_for_ = 0;
  memory::Payload borrowed_part_;  // The loan covers all of one part.
  memory::Payload bodies_;  // The bodies lie within `borrowed_part_`, and go behind the open frame.
  std::deque<net::Frame> ready_;

  absl::Time turn_;
  uint64_t read_in_turn_ = 0;
  std::vector<std::byte> read_;
  std::vector<std::byte> gathered_;
  Units units_;
  std::vector<uint8_t> changes_;
};

}  // namespace banyan::feed
