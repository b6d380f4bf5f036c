// Arborescence finds the cheapest spanning tree of a directed graph by Chu, Liu and Edmonds' method
// with mergeable heaps, in O(E log V). The object only keeps its buffers from one call to the next.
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

  // Returns the position of the edge that enters each vertex but 0, which is the root. The root
  // must reach every vertex. The result is valid until the next call.
  std::span<const int> Solve(uint32_t vertices, std::span<const Edge> edges);

 private:
  static constexpr int kNone = -1;

  // An Entry is an edge in a skew heap. `pending` has yet to be taken off the costs below it.
  struct Entry {
    double cost = 0;
    double pending = 0;
    int left = kNone;
    int right = kNone;
  };

  // A Group is a vertex, or a contracted cycle of groups.
  struct Group {
    int heap = kNone;      // The heap has the edges that enter the group.
    int cycle = kNone;     // The group was contracted into this one.
    int leader = kNone;    // The leader is a shortcut toward the outermost such cycle.
    int walk = kNone;      // This walk visited the group.
    bool settled = false;  // An edge chosen for an outer group enters this one.
  };

  void Discount(int heap, double amount);
  void PushDown(int entry);
  int Meld(int a, int b);
  int Outermost(int group);
  int TakeCheapest(int group, std::span<const Edge> edges);

  std::vector<Entry> entries_;
  std::vector<Group> groups_;
  std::vector<int> chosen_;  // Each group has chosen this entering edge.
  std::vector<int> path_;
};

}  // namespace banyan::planning
