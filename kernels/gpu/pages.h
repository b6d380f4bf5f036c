// Pages is a chunk's part of a PagedArray. For the pages that the chunk covers whole, new values go
// to spares. The chunk shares its first and its last page with other chunks, so those are written
// in place, and only once the chunk is known to be good.
#pragma once

#include "kernels/gpu/elements.h"

namespace banyan::gpu {

// Pages are counted from the chunk's first.
class ChunkPages {
 public:
  explicit BANYAN_DEVICE ChunkPages(const kernels::EncodeTask& task)
      : lead_(task.offset % kernels::kTile),
        first_whole_(lead_ != 0 ? 1 : 0),
        end_whole_((lead_ + task.count) / kernels::kTile) {}

  BANYAN_DEVICE uint32_t first_whole() const { return first_whole_; }
  BANYAN_DEVICE uint32_t whole() const { return Larger(end_whole_, first_whole_) - first_whole_; }
  BANYAN_DEVICE bool IsWhole(uint32_t page) const {
    return page >= first_whole_ && page < end_whole_;
  }
  BANYAN_DEVICE uint32_t PageOf(uint32_t index) const { return (lead_ + index) / kernels::kTile; }
  BANYAN_DEVICE uint32_t WithinPage(uint32_t index) const {
    return (lead_ + index) % kernels::kTile;
  }
  BANYAN_DEVICE bool Straddles(Run tile) const {
    return WithinPage(tile.first) + tile.count > kernels::kTile;
  }
  // Returns whether all of the tile goes to spare pages, and none is written in place.
  BANYAN_DEVICE bool HasSpares(Run tile) const {
    const uint32_t page = PageOf(tile.first);
    return IsWhole(page) && (!Straddles(tile) || IsWhole(page + 1));
  }

 private:
  uint32_t lead_;
  uint32_t first_whole_;
  uint32_t end_whole_;
};

// Cuts the chunk into tiles where its pages end, so that the fewest elements lack spares.
template <typename Visit>
BANYAN_DEVICE void ForPages(const kernels::EncodeTask& task, const Visit& visit) {
  for (Run tile{0, 0}; (tile.first += tile.count) < task.count;) {
    tile.count =
        Smaller(kernels::kTile - ChunkPages(task).WithinPage(tile.first), task.count - tile.first);
    visit(tile);
  }
}

class Pages {
 public:
  BANYAN_DEVICE Pages(const kernels::EncodeTask& task, const kernels::PagedArray& paged,
                      kernels::ElementType type)
      : task_(task), paged_(paged), type_(type) {}

  // Old and New return a null Array if the PagedArray is null.
  BANYAN_DEVICE Array Old(Run tile) const {
    return ArrayOf(tile, [&](uint32_t page) { return OldPage(page); });
  }
  BANYAN_DEVICE Array New(Run tile) const {
    return ArrayOf(tile, [&](uint32_t page) {
      const ChunkPages chunk(task_);
      return chunk.IsWhole(page) ? SparePage(page - chunk.first_whole()) : OldPage(page);
    });
  }
  // Returns an Array of just the element at `index`, in its current page.
  BANYAN_DEVICE Array Element(uint32_t index) const {
    const ChunkPages chunk(task_);
    return Run{chunk.WithinPage(index), 1}.In(OldPage(chunk.PageOf(index)), type_);
  }

  // The new values become the old. All of them must have been written.
  template <typename Team>
  BANYAN_DEVICE void Commit(Team& team) const {
    const ChunkPages chunk(task_);
    team.ForEach(paged_ ? chunk.whole() : 0, [&](uint32_t spare) {
      const uint32_t page = chunk.first_whole() + spare;
      std::byte* const old = OldPage(page);
      Enter(paged_.pages, task_.offset / kernels::kTile + page, SparePage(spare));
      Enter(paged_.spare_pages, task_.first_spare + spare, old);
    });
  }

 private:
  static BANYAN_DEVICE void Enter(std::byte** table, uint64_t page, std::byte* place) {
    Put(static_cast<void*>(table + page), place);
  }
  BANYAN_DEVICE std::byte* Find(std::byte* array, std::byte** table, uint64_t page) const {
    auto* const moved = Fetch<std::byte*>(static_cast<void*>(table + page));
    return moved != nullptr ? moved : array + page * kernels::kTile * kernels::FloatSize(type_);
  }
  BANYAN_DEVICE std::byte* OldPage(uint32_t page) const {
    return Find(paged_.array, paged_.pages, task_.offset / kernels::kTile + page);
  }
  BANYAN_DEVICE std::byte* SparePage(uint32_t spare) const {
    return Find(paged_.spare_array, paged_.spare_pages, task_.first_spare + spare);
  }

  template <typename PageOf>
  BANYAN_DEVICE Array ArrayOf(Run tile, const PageOf& page_of) const {
    if (!paged_) return {nullptr, type_, tile.count};
    const ChunkPages chunk(task_);
    const uint32_t page = chunk.PageOf(tile.first);
    const uint32_t within = chunk.WithinPage(tile.first);
    const uint32_t split = kernels::kTile - within;
    const size_t size = kernels::FloatSize(type_);
    return {page_of(page) + within * size,
            chunk.Straddles(tile) ? page_of(page + 1) - split * size : nullptr, split, type_,
            tile.count};
  }

  const kernels::EncodeTask& task_;
  const kernels::PagedArray& paged_;
  kernels::ElementType type_;
};

}  // namespace banyan::gpu
