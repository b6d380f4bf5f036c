#include "scheduler/page/fabric_picture.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "scheduler/page/markup.h"
#include "scheduler/plan_signer.h"

namespace banyan::scheduler {
namespace {

constexpr double kMinWidth = 1120;
constexpr double kMinColumn = 24;
constexpr double kLetter = 6.6;
constexpr double kBoxHeight = 22;
constexpr double kRowGap = 110;
constexpr double kSquarePitch = 12;
constexpr size_t kMaxLetters = 24;
// Where hosts have more links than this beyond one each, their lines would hide each other.
constexpr size_t kMaxFurtherLines = 24;

double WidthFor(const std::string& name) {
  return 12 + kLetter * static_cast<double>(std::min(name.size(), kMaxLetters));
}

std::string Describe(const std::string& from, const std::string& to, const LinkRates& rates) {
  return absl::StrCat("\n", Escaped(from), " → ", Escaped(to), ": ", FormatRate(rates.used),
                      " used, ", FormatRate(rates.reserved), " reserved",
                      rates.derated_to ? ", derated to " + FormatRate(*rates.derated_to) : "");
}

struct LinkLoad {
  double used = 0;  // A link that is derated or not up counts as more than full, to be seen.
  std::string_view colour;
  std::string_view dashes;
  std::string caption;
};

LinkLoad LoadOf(const planning::Link& link, const LinkRates& forth, const LinkRates& back,
                Rate busiest) {
  if (link.state != planning::LinkState::kUp) {
    return {3, kInk, R"( stroke-dasharray="5 5")",
            std::string(planning::LinkStateName(link.state))};
  }
  const std::string caption =
      link.bookable > Rate() ? FormatRate(link.bookable) + " bookable" : "Its rate is unknown";
  if (forth.derated_to || back.derated_to)
    return {2, kUseBands.back().colour, R"( stroke-dasharray="2 3")", caption};
  const double used =
      std::max(forth.used / forth.Scale(link, busiest), back.used / back.Scale(link, busiest));
  return {used, LoadColour(used), "", caption};
}

}  // namespace

Rate BusiestRate(const std::vector<LinkRates>& rates) {
  Rate busiest = Rate::Mbps(1);
  for (const LinkRates& each : rates) busiest = std::max(busiest, each.used);
  return busiest;
}

std::string_view LoadColour(double fraction) {
  if (fraction < 0.001) return kIdle;
  const auto* const band = std::ranges::lower_bound(kUseBands, fraction, {}, &Band::up_to);
  return (band == kUseBands.end() ? kUseBands.back() : *band).colour;
}

FabricPicture::FabricPicture(const planning::Topology& topology, std::set<std::string> relays)
    : topology_(topology),
      relays_(std::move(relays)),
      boxes_(topology.nodes().size()),
      width_(kMinWidth) {
  const planning::Neighbours neighbours = planning::NeighboursIn(topology);
  const std::vector<std::vector<planning::NodeId>> rows = planning::Rows(topology, neighbours);
  for (size_t row = 1; row < rows.size(); ++row)
    width_ = std::max(width_, kMinColumn * static_cast<double>(rows[row].size()));
  double y = kBoxHeight - kRowGap;
  for (size_t row = rows.size() - 1; row > 0; --row) PlaceRow(rows[row], y += kRowGap);

  const std::vector<planning::NodeId> leaves =
      rows.size() > 1 ? rows[1] : std::vector<planning::NodeId>();
  std::map<planning::NodeId, size_t> columns;
  for (const planning::NodeId leaf : leaves) columns.emplace(leaf, columns.size());
  // Each host is in one of `homes`, where there is most room, and in all its racks in `racks`.
  Racks homes(std::max<size_t>(columns.size(), 1));
  Racks racks(homes.size());
  for (const planning::NodeId host : rows[0]) {
    std::optional<size_t> best;
    for (const planning::NodeId node : neighbours[host]) {
      const auto column = columns.find(node);
      if (column == columns.end()) continue;
      racks[column->second].push_back(host);
      if (!best || homes[column->second].size() < homes[*best].size()) best = column->second;
    }
    if (!best) racks.front().push_back(host);
    homes[best.value_or(0)].push_back(host);
  }
  PlaceNamedHosts(homes, std::max(y, 0.0));
  if (!few_hosts_) PlaceSquares(racks, leaves, std::max(y, 0.0));
}

void FabricPicture::PlaceRow(const std::vector<planning::NodeId>& row, double y) {
  const double pitch = width_ / static_cast<double>(row.size());
  double widest = 0;
  for (const planning::NodeId node : row) widest = std::max(widest, WidthFor(topology_.name(node)));
  const bool named = widest <= pitch - 4;
  double x = -pitch / 2;
  for (const planning::NodeId node : row)
    boxes_[node] = {x += pitch, y,     named ? widest : std::min(pitch - 6, 60.0),
                    kBoxHeight, named, node};
}

void FabricPicture::PlaceNamedHosts(const Racks& racks, double y) {
  const double room = width_ / static_cast<double>(racks.size());
  double widest = 0;
  double fullest = 1;
  size_t hosts = 0;
  for (const std::vector<planning::NodeId>& rack : racks) {
    fullest = std::max(fullest, static_cast<double>(rack.size()));
    hosts += rack.size();
    for (const planning::NodeId host : rack)
      widest = std::max(widest, WidthFor(topology_.name(host)));
  }
  const size_t lines = std::ranges::count_if(topology_.links(), [&](const planning::Link& link) {
    return !topology_.IsSwitch(link.a) || !topology_.IsSwitch(link.b);
  });
  few_hosts_ = (widest + 6) * fullest <= room && lines <= hosts + kMaxFurtherLines;
  if (!few_hosts_) return;
  const double pitch = std::min(widest + 24, room / fullest);
  for (size_t column = 0; column < racks.size(); ++column) {
    double x = room * (static_cast<double>(column) + 0.5) -
               pitch * (static_cast<double>(racks[column].size()) + 1) / 2;
    for (const planning::NodeId host : racks[column])
      boxes_[host] = {x += pitch, y + 80, widest, kBoxHeight, true, host};
  }
  height_ = y + 80 + kSquarePitch + kBoxHeight / 2;
}

void FabricPicture::PlaceSquares(const Racks& racks, const std::vector<planning::NodeId>& leaves,
                                 double y) {
  const double room = width_ / static_cast<double>(racks.size());
  const size_t fullest = std::ranges::max_element(racks, {}, &Racks::value_type::size)->size();
  const auto max_across = static_cast<size_t>((room - 4) / kSquarePitch);
  const size_t down = std::max<size_t>((fullest + max_across - 1) / max_across, 1);
  const double top = y + 26;
  for (size_t column = 0; column < racks.size(); ++column) {
    const std::vector<planning::NodeId>& rack = racks[column];
    const size_t across = (rack.size() + down - 1) / down;
    const double left = room * (static_cast<double>(column) + 0.5) -
                        kSquarePitch * (static_cast<double>(across) - 1) / 2;
    for (size_t index = 0; index < rack.size(); ++index) {
      const planning::NodeId host = rack[index];
      const size_t line = index / across;
      const size_t box = boxes_[host].width == 0 ? host : boxes_.size();
      boxes_.resize(std::max(boxes_.size(), box + 1));
      boxes_[box] = {left + kSquarePitch * static_cast<double>(index % across),
                     top + kSquarePitch * static_cast<double>(line),
                     kSquarePitch - 2,
                     kSquarePitch - 2,
                     false,
                     host};
      if (leaves.empty()) continue;
      if (const std::optional<planning::LinkId> link = topology_.FindLink(host, leaves[column]))
        squares_[*link] = box;
    }
  }
  height_ = top + kSquarePitch * static_cast<double>(down) + kBoxHeight / 2;
}

bool FabricPicture::HasLine(const planning::Link& link) const {
  return few_hosts_ || (topology_.IsSwitch(link.a) && topology_.IsSwitch(link.b));
}

std::string FabricPicture::Line(const planning::Link& link, std::string_view style,
                                std::string_view tip) const {
  const Box& a = boxes_[link.a];
  const Box& b = boxes_[link.b];
  const double bow = a.y == b.y ? 2 * kBoxHeight : 0;
  return absl::StrFormat(R"(<path d="M%.0f %.0fQ%.0f %.0f %.0f %.0f" %s>%s</path>)", a.x, a.y,
                         (a.x + b.x) / 2, (a.y + b.y) / 2 - bow, b.x, b.y, style,
                         tip.empty() ? "" : absl::StrCat("<title>", tip, "</title>"));
}

std::string FabricPicture::Frame(std::string_view label, std::string_view lines,
                                 const std::vector<Look>& looks) const {
  std::string svg = absl::StrFormat(
      R"(<svg role="img" aria-label="%s" viewBox="0 0 %.0f %.0f" style="min-width:%.0fpx">)"
      R"(<g fill="none">%s</g>)",
      label, width_, height_, 0.7 * width_, lines);
  for (size_t index = 0; index < boxes_.size(); ++index) {
    const Box& box = boxes_[index];
    const planning::NodeId node = box.node;
    const std::string& name = topology_.name(node);
    const bool relay = relays_.contains(name);
    absl::StrAppendFormat(
        &svg,
        R"(<g class="%s"><title>%s%s%s</title>)"
        R"(<rect x="%.1f" y="%.1f" width="%.0f" height="%.0f" rx="%d" fill="%s"/>)",
        relay                      ? "relay"
        : topology_.IsSwitch(node) ? "switch"
        : box.named                ? "host"
                                   : "square",
        Escaped(name), relay ? ", with a relay" : "", looks[index].tip, box.x - box.width / 2,
        box.y - box.height / 2, box.width, box.height, topology_.IsSwitch(node) ? 5 : 1,
        looks[index].fill);
    if (box.named) {
      absl::StrAppendFormat(
          &svg, R"(<text x="%.0f" y="%.0f">%s</text>)", box.x, box.y + 4,
          Escaped(name.size() > kMaxLetters ? absl::StrCat(name.substr(0, kMaxLetters - 1), "…")
                                            : name));
    }
    svg += "</g>\n";
  }
  return svg + "</svg>";
}

std::string FabricPicture::Loads(const std::vector<LinkRates>& rates) const {
  std::vector<Look> looks(boxes_.size());
  std::vector<double> fullest(boxes_.size(), -1);
  const Rate busiest = BusiestRate(rates);
  std::multimap<double, std::string> lines;  // The busiest are drawn last.
  for (planning::LinkId id = 0; id < topology_.links().size(); ++id) {
    const planning::Link& link = topology_.links()[id];
    const std::string& a = topology_.name(link.a);
    const std::string& b = topology_.name(link.b);
    const LinkRates& forth = rates[2 * id];
    const LinkRates& back = rates[2 * id + 1];
    const auto [used, colour, dashes, caption] = LoadOf(link, forth, back, busiest);
    const std::string tip = absl::StrCat(caption, Describe(a, b, forth), Describe(b, a, back));
    if (HasLine(link)) {
      const double thickness = (colour == kIdle ? 1 : 2.5) * (few_hosts_ ? 1 : 0.6);
      const std::string style =
          absl::StrFormat(R"(stroke="%s" stroke-width="%.1f"%s)", colour, thickness, dashes);
      lines.emplace(used, Line(link, style, tip));
      continue;
    }
    const auto square = squares_.find(id);
    for (const planning::NodeId end : {link.a, link.b}) {
      const size_t box = square != squares_.end() ? square->second : end;
      if (topology_.IsSwitch(end) || used <= fullest[box]) continue;
      fullest[box] = used;
      looks[box] = {colour, "\n" + tip};
    }
  }
  std::string all;
  for (const auto& [used, line] : lines) all += line;
  return Frame("The load on every link", all, looks);
}

std::string FabricPicture::Hops(const JobTree& tree) const {
  std::vector<Look> looks(boxes_.size());
  std::string lines;
  for (const planning::Link& link : topology_.links()) {
    if (HasLine(link)) lines += Line(link, R"(stroke="#eceff2")", "");
  }
  for (size_t box = 0; box < boxes_.size(); ++box) {
    if (!few_hosts_ && !topology_.IsSwitch(boxes_[box].node)) looks[box].fill = kIdle;
  }
  const std::optional<planning::NodeId> root = topology_.FindNode(tree.vertices.front().node);
  for (const TreeVertex& vertex : tree.vertices) {
    const TreeVertex& parent = tree.vertices[vertex.parent];
    const std::optional<planning::NodeId> from = topology_.FindNode(parent.node);
    const std::optional<planning::NodeId> to = topology_.FindNode(vertex.node);
    if (!from || !to) continue;
    looks[*to].fill = to == root ? "#f4c07a" : boxes_[*to].named ? "#cfe8f3" : "#6db6d6";
    absl::StrAppend(&looks[*to].tip, "\n", Escaped(Label(vertex)));
    if (from == to || &vertex == tree.vertices.data()) continue;
    lines += Line(
        {*from, *to},
        absl::StrFormat(R"(stroke="%s" stroke-width="%.1f")", kTreeColour, few_hosts_ ? 2.5 : 1.2),
        Escaped(absl::StrCat(Label(parent), " → ", Label(vertex))));
  }
  for (size_t box = topology_.nodes().size(); box < boxes_.size(); ++box)
    looks[box] = looks[boxes_[box].node];
  return Frame("The hops of one tree", lines, looks);
}

}  // namespace banyan::scheduler
