#include "planning/planner/arborescence.h"

#include <utility>

#include "absl/log/check.h"

namespace banyan::planning {

void Arborescence::Discount(int heap, double amount) {
  if (heap == kNone) return;
  entries_[heap].cost -= amount;
  entries_[heap].pending += amount;
}

void Arborescence::PushDown(int entry) {
  const double pending = std::exchange(entries_[entry].pending, 0);
  Discount(entries_[entry].left, pending);
  Discount(entries_[entry].right, pending);
}

int Arborescence::Meld(int a, int b) {
  int top = kNone;
  int* slot = &top;
  while (a != kNone && b != kNone) {
    if (std::pair(entries_[b].cost, b) < std::pair(entries_[a].cost, a)) std::swap(a, b);
    PushDown(a);
    *slot = a;
    slot = &entries_[a].left;
    a = std::exchange(entries_[a].right, entries_[a].left);
  }
  *slot = a == kNone ? b : a;
  return top;
}

int Arborescence::Outermost(int group) {
  int outermost = group;
  while (groups_[outermost].leader != kNone) outermost = groups_[outermost].leader;
  while (group != outermost) group = std::exchange(groups_[group].leader, outermost);
  return outermost;
}

// Takes the cheapest edge that enters from outside. The others then cost what they would add.
int Arborescence::TakeCheapest(int group, std::span<const Edge> edges) {
  while (true) {
    const int edge = groups_[group].heap;
    CHECK_NE(edge, kNone);
    PushDown(edge);
    groups_[group].heap = Meld(entries_[edge].left, entries_[edge].right);
    if (Outermost(edges[edge].from) == group) continue;
    Discount(groups_[group].heap, entries_[edge].cost);
    return edge;
  }
}

std::span<const int> Arborescence::Solve(uint32_t vertices, std::span<const Edge> edges) {
  entries_.assign(edges.size(), {});
  groups_.assign(vertices, {});
  chosen_.assign(2 * vertices, kNone);
  for (int edge = 0; std::cmp_less(edge, edges.size()); ++edge) {
    entries_[edge].cost = edges[edge].cost;
    groups_[edges[edge].to].heap = Meld(groups_[edges[edge].to].heap, edge);
  }

  // Each walk follows cheapest edges backward until it meets the root or an earlier walk.
  groups_[0].walk = 0;
  for (int walk = 1; std::cmp_less(walk, vertices); ++walk) {
    path_.clear();
    for (int group = Outermost(walk); groups_[group].walk == kNone;) {
      groups_[group].walk = walk;
      path_.push_back(group);
      chosen_[group] = TakeCheapest(group, edges);
      group = Outermost(edges[chosen_[group]].from);
      if (groups_[group].walk != walk) continue;
      const int cycle = static_cast<int>(groups_.size());
      groups_.emplace_back();
      for (int member = kNone; member != group; path_.pop_back()) {
        member = path_.back();
        groups_[member].cycle = groups_[member].leader = cycle;
        groups_[cycle].heap = Meld(groups_[cycle].heap, groups_[member].heap);
      }
      group = cycle;
    }
  }

  // From the outside in, a cycle's edge replaces the choices of the groups that it enters.
  for (int group = static_cast<int>(groups_.size()) - 1; group > 0; --group) {
    if (groups_[group].settled) continue;
    const int edge = chosen_[group];
    for (int inner = edges[edge].to; inner != group; inner = groups_[inner].cycle) {
      groups_[inner].settled = true;
      chosen_[inner] = edge;
    }
  }
  return std::span(chosen_).first(vertices);
}

}  // namespace banyan::planning
