// Registering callers' memory: the cache, forks, GPUs, and the limit on locked memory.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstring>
#include <span>

#include "absl/cleanup/cleanup.h"
#include "net/rdma/locked_memory.h"
#include "tests/net/pair.h"
#include "tests/rdma/cards.h"

namespace banyan::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr int kDontUnmap = 4;  // MREMAP_DONTUNMAP of Linux 5.7.
constexpr size_t kChunk = 256 * kKiB;

struct Pages {
  explicit Pages(size_t bytes, int protection = PROT_READ | PROT_WRITE)
      : size(bytes),
        data(static_cast<char*>(
            mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {}
  ~Pages() { munmap(data, size); }

  void Fill(char value) const { std::memset(data, value, size); }
  bool Holds(char value) const {
    return std::string_view(data, size).find_first_not_of(value) == std::string_view::npos;
  }
  void MapAgain() const {
    REQUIRE(mmap(data, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                 0) == data);
  }

  size_t size;
  char* data;
};

// Copies tensors from the dialer to the acceptor, chunk by chunk, each as a call of its own.
struct Copier : Pair {
  explicit Copier(const Kind& kind = Kinds().front()) : Pair(kind) {}

  // `midway` runs when the first chunk has landed.
  absl::Status Copy(const Pages& from, const Pages& to, const memory::GpuMemory* gpu = nullptr,
                    const std::function<void()>& midway = {}) {
    int lent = 2;
    memory::Payload source = Lend(from.data, from.size, [&] { --lent; }, gpu, permanent);
    memory::Payload target = Lend(to.data, to.size, [&] { --lent; }, gpu, permanent);
    at_acceptor.place = [&](const net::FrameHeader& header) {
      return target.Slice(header.value, header.payload_bytes);
    };
    size_t sent = 0;
    size_t landed = 0;
    REQUIRE(RunUntil([&] {
      if (landed == 0 && !at_acceptor.frames.empty() && midway) midway();
      for (const net::Frame& frame : std::exchange(at_acceptor.frames, {}))
        landed += frame.payload.size();
      for (; !source.empty() && sent < std::min(from.size, landed + 4 * kChunk); sent += kChunk) {
        dialer->Send(connection,
                     {{.type = net::FrameType::kDown, .value = static_cast<uint32_t>(sent)},
                      {},
                      source.Slice(sent, std::min(kChunk, from.size - sent))});
      }
      const bool broken = !at_dialer.broken.ok() && !at_acceptor.broken.ok();
      if (landed == to.size || broken) source = target = {};
      return lent == 0;
    }));
    return at_dialer.broken;
  }

  uint64_t Both(uint64_t net::RdmaUsage::* counter) const {
    return dialer->rdma_usage().*counter + acceptor->rdma_usage().*counter;
  }

  bool permanent = false;
  const net::ConnectionId connection = Dial();
};

// Host memory in a GPU's place. Its dma-buf is no such thing, so the card refuses it. Hidden memory
// cannot be registered or touched, and only Copy reaches the bytes that stand behind it.
struct PretendGpu final : memory::GpuMemory {
  absl::StatusOr<uint64_t> IdentifyPages(const void* /*address*/, size_t /*bytes*/) const override {
    return allocation;
  }
  absl::StatusOr<int> ExportDmaBuf(const void* pages, size_t bytes) const override {
    CHECK((reinterpret_cast<uintptr_t>(pages) | bytes) % 4096 == 0);
    ++exports;
    return memfd_create("dma-buf", 0);
  }
  absl::Status Copy(const void* from, void* to, size_t bytes) const override {
    std::memcpy(Reach(to), Reach(from), bytes);
    return absl::OkStatus();
  }

  char* Reach(const void* address) const {
    char* place = static_cast<char*>(const_cast<void*>(address));
    for (const auto& [hidden, real] : behind) {
      if (place >= hidden->data && place < hidden->data + hidden->size)
        return real->data + (place - hidden->data);
    }
    return place;
  }

  uint64_t allocation = 1;
  mutable int exports = 0;
  std::vector<std::pair<const Pages*, const Pages*>> behind;
};

TEST_CASE("A tensor is registered once, and again when its address gets other pages") {
  const Pages from(kMiB);
  const Pages to(kMiB);
  Copier copier;
  char value = 0;
  const auto registrations_of_a_copy = [&] {
    const uint64_t before = copier.Both(&net::RdmaUsage::registrations);
    from.Fill(++value);
    REQUIRE(copier.Copy(from, to).ok());
    CHECK(to.Holds(value));
    return copier.Both(&net::RdmaUsage::registrations) - before;
  };
  registrations_of_a_copy();
  for (const Pages* pages : {&from, &to}) {
    const Pages elsewhere(pages->size);
    const std::function<void()> changes[] = {
        [&] { munmap(pages->data, pages->size), pages->MapAgain(); }, [&] { pages->MapAgain(); },
        [&] {
          mremap(pages->data, pages->size, pages->size, MREMAP_MAYMOVE | MREMAP_FIXED | kDontUnmap,
                 elsewhere.data);
        },
        [&] { madvise(pages->data + pages->size - 4096, 4096, MADV_DONTNEED); },
        [&] {
          mremap(pages->data, pages->size, pages->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                 elsewhere.data);
          pages->MapAgain();
        }};
    for (const std::function<void()>& change : changes) {
      CHECK(registrations_of_a_copy() == 0);
      change();
      CHECK(registrations_of_a_copy() == 1);
    }
  }
  // More reports than are kept, with the one that matters first.
  for (int change = 0; change < 2000; ++change)
    madvise((change == 0 ? from : to).data, 4096, MADV_DONTNEED);
  CHECK(registrations_of_a_copy() == 2);
  CHECK(copier.Both(&net::RdmaUsage::copies) == 0);
}

TEST_CASE("A card without windows receives with no registration and no copy for a chunk") {
  const Pages from(16 * kChunk);
  const Pages to(from.size);
  const PretendGpu gpu;
  const memory::GpuMemory* const where = GENERATE(false, true) ? &gpu : nullptr;
  Copier copier(Kinds().back());
  REQUIRE(!copier.acceptor->rdma()->ports().front().limits.windows);
  REQUIRE(copier.Copy(from, to, where).ok());
  const uint64_t registrations = copier.Both(&net::RdmaUsage::registrations);
  from.Fill(7);
  REQUIRE(copier.Copy(from, to, where).ok());
  CHECK(to.Holds(7));
  CHECK(copier.Both(&net::RdmaUsage::registrations) == registrations);
  CHECK(copier.Both(&net::RdmaUsage::copies) == 0);
}

TEST_CASE("Shared memory is not cached, since its pages can be taken away through its file") {
  const Pages from(kMiB);
  const Pages to(kMiB);
  const int file = memfd_create("tensor", 0);
  REQUIRE(mmap(to.data, to.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) ==
          to.data);
  Copier copier;
  for (const char value : {1, 2, 3}) {
    REQUIRE((ftruncate(file, 0) == 0 && ftruncate(file, kMiB) == 0));
    from.Fill(value);
    REQUIRE(copier.Copy(from, to).ok());
    CHECK(to.Holds(value));
  }
  close(file);
}

TEST_CASE("Shared memory that is never unmapped, as CUDA's pinned memory, is registered once") {
  const Pages from(kMiB);
  const Pages to(kMiB);
  for (const Pages* pages : {&from, &to}) {
    REQUIRE(mmap(pages->data, pages->size, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages->data);
  }
  Copier copier;
  copier.permanent = true;
  REQUIRE(copier.Copy(from, to).ok());
  const uint64_t registrations = copier.Both(&net::RdmaUsage::registrations);
  from.Fill(7);
  REQUIRE(copier.Copy(from, to).ok());
  CHECK(to.Holds(7));
  CHECK(copier.Both(&net::RdmaUsage::registrations) == registrations);
}

TEST_CASE("A GPU's memory is let go of soon after it is freed") {
  const Pages from(4 * kMiB);
  const Pages to(from.size);
  PretendGpu gpu;
  Copier copier;
  REQUIRE(copier.Copy(from, to, &gpu).ok());
  const uint64_t pinned = net::PinnedBytes();
  ++gpu.allocation;
  CHECK(copier.RunUntil([&] { return net::PinnedBytes() + 2 * from.size <= pinned; }));
}

TEST_CASE("A mapping can still be resized after a part of it has been lent") {
  Pages arena(2 * kMiB);
  const Pages to(kMiB);
  arena.size = kMiB;
  Copier copier;
  REQUIRE(copier.Copy(arena, to).ok());
  arena.size = 4 * kMiB;
  arena.data = static_cast<char*>(mremap(arena.data, 2 * kMiB, arena.size, MREMAP_MAYMOVE));
  CHECK(arena.data != MAP_FAILED);
}

TEST_CASE("A large tensor is registered in pieces, and let go of when it is freed") {
  Copier copier;
  {
    const Pages from(33 * kMiB + 12);
    const Pages to(from.size);
    from.Fill(7);
    REQUIRE(copier.Copy(from, to).ok());
    CHECK(to.Holds(7));
    CHECK(net::PinnedBytes() > 2 * from.size);
  }
  CHECK(copier.RunUntil([] { return net::PinnedBytes() < 2 * kMiB; }));
}

TEST_CASE("Memory that cannot be registered, or is not worth it, is copied") {
  const bool read_only = GENERATE(true, false);
  const Pages from(read_only ? kChunk : 16 * kKiB);
  const Pages to(from.size);
  from.Fill(3);
  if (read_only) mprotect(from.data, from.size, PROT_READ);
  Copier copier;
  REQUIRE(copier.Copy(from, to).ok());
  CHECK(to.Holds(3));
  CHECK(copier.Both(&net::RdmaUsage::copies) == (read_only ? 1 : 2));
}

TEST_CASE("A data loader's fork in the middle of a transfer harms neither process") {
  const Pages from(4 * kMiB);
  const Pages to(from.size);
  Copier copier;
  std::array<int, 2> release{};
  REQUIRE(pipe(release.data()) == 0);
  pid_t child = -1;
  from.Fill(1);
  REQUIRE(copier
              .Copy(from, to, nullptr,
                    [&] {
                      CHECK(!to.Holds(1));
                      child = fork();
                      if (child != 0) return;
                      close(release[1]);
                      char byte = 0;
                      const bool intact = read(release[0], &byte, 1) == 0 && from.Holds(1);
                      to.Fill(9);
                      munmap(from.data, from.size);
                      _exit(intact ? 0 : 1);
                    })
              .ok());
  CHECK(to.Holds(1));

  // Writing would part the parent from the pages that the card has, if the child shared them.
  from.Fill(2);
  to.Fill(0);
  REQUIRE(copier.Copy(from, to).ok());
  close(release[1]);
  close(release[0]);
  int status = -1;
  CHECK((waitpid(child, &status, 0) == child && status == 0));
  CHECK(to.Holds(2));
  from.Fill(3);
  REQUIRE(copier.Copy(from, to).ok());
  CHECK(to.Holds(3));
}

TEST_CASE("GPU memory is tried as a dma-buf, then as peer memory, and is staged otherwise") {
  const bool hidden = GENERATE(false, true);
  const Pages from(2 * kChunk + 100);
  const Pages to(from.size);
  const Pages hidden_from(from.size, PROT_NONE);
  const Pages hidden_to(from.size, PROT_NONE);
  PretendGpu gpu;
  gpu.behind = {{&hidden_from, &from}, {&hidden_to, &to}};
  Copier copier;
  for (const char round : {1, 2, 3}) {
    if (round == 3) {
      from.MapAgain();
      to.MapAgain();
      ++gpu.allocation;
    }
    from.Fill(round);
    REQUIRE(copier.Copy(hidden ? hidden_from : from, hidden ? hidden_to : to, &gpu).ok());
    CHECK(to.Holds(round));
    CHECK(gpu.exports == (round < 3 ? 2 : 4));
    CHECK(copier.Both(&net::RdmaUsage::copies) == (hidden ? 6U * round : 0U));
  }
}

[[nodiscard]] auto LimitLockedMemory(uint64_t bytes) {
  const auto set = [](rlim_t limit) {
    const rlimit limits{limit, RLIM_INFINITY};
    CHECK(setrlimit(RLIMIT_MEMLOCK, &limits) == 0);
  };
  set(bytes);
  return absl::Cleanup([set] { set(RLIM_INFINITY); });
}

TEST_CASE("Tensors that do not fit in half of the locked memory are copied") {
  const Pages from(6 * kMiB);
  const Pages to(from.size);
  from.Fill(5);
  Copier copier;
  const auto limit = LimitLockedMemory(16 * kMiB);
  REQUIRE(copier.Copy(from, to).ok());
  CHECK(to.Holds(5));
  CHECK(copier.Both(&net::RdmaUsage::copies) == from.size / kChunk);
}

TEST_CASE("When locked memory runs out, both ends state the limit, the need and the remedy") {
  const Pages from(kMiB);
  const Pages to(from.size);
  Copier copier;
  // The two ends' queue pairs take 1 MiB, which leaves room for no chunk, or for one.
  const auto limit = LimitLockedMemory(GENERATE(1200, 1300) * kKiB);
  CHECK(!copier.Copy(from, to).ok());
  for (const absl::Status& cause : {copier.at_dialer.broken, copier.at_acceptor.broken}) {
    CHECK_THAT(cause.ToString(), ContainsSubstring("locked memory is limited to ") &&
                                     ContainsSubstring("needs at least ") &&
                                     ContainsSubstring("ulimit -l unlimited"));
  }
}

}  // namespace
}  // namespace banyan::testing
