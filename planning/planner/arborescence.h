// The cheapest spanning tree of a directed graph: Chu, Liu and Edmonds' contraction of cycles, with
// mergeable heaps, in O(E log V). The object only keeps its buffers from one call to the next.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace banyan::planning {

class Arborescence {
 public:
  struct Edge {
    uint32_t from = 0;
    uint32_t to = 0;
    double cost = 0;
  };

  // For each vertex but 0, which is the root, the position of the edge that enters it. The root
  // must reach every vertex. The result is valid until the next call.
  std::span<const int> Solve(uint32_t vertices, std::span<const Edge> edges);

 private:
  static constexpr int kNone = -1;

  // An edge in a skew heap. `pending` has yet to be taken off the costs of the entries below it.
  struct Entry {
    double cost = 0;
    double pending = 0;
    int left = kNone;
    int right = kNone;
  };

  // A vertex, or a contracted cycle of groups.
  struct Group {
    int heap = kNone;      // The edges that enter it.
    int cycle = kNone;     // The group that it was contracted into.
    int leader = kNone;    // A shortcut toward the outermost such group.
    int walk = kNone;      // The walk that visited it.
    bool settled = false;  // An edge chosen for an outer group enters it.
  };

  void Discount(int heap, double amount);
  void PushDown(int entry);
  int Meld(int a, int b);
  int Outermost(int group);
  int TakeCheapest(int group, std::span<const Edge> edges);

  std::vector<Entry> entries_;
  std::vector<Group> groups_;
  std::vector<int> chosen_;  // It is indexed by group.
  std::vector<int> path_;
};

}  // namespace banyan::planning
