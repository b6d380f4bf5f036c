#include "scheduler/page/page.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "absl/strings/str_format.h"
#include "net/monitor/http_server.h"
#include "planning/topology/hostlist.h"
#include "scheduler/fabric/plan_shape.h"
#include "scheduler/page/fabric_picture.h"
#include "scheduler/page/markup.h"
#include "scheduler/page/round_chart.h"
#include "scheduler/plan_signer.h"

namespace banyan::scheduler {
namespace {

constexpr size_t kLinksListed = 6;
constexpr size_t kNotesListed = 16;
constexpr size_t kTreesListed = 64;

constexpr std::string_view kStyle = R"(
body{font:14px/1.45 system-ui,sans-serif;color:#1f2933;background:#f4f6f8;margin:0}
header,section{max-width:1120px;margin:14px auto;padding:14px 20px}
header{display:flex;flex-wrap:wrap;gap:6px 18px;align-items:baseline;padding-block:4px}
header a{margin-left:auto}
section{background:#fff;border:1px solid #e3e7eb;border-radius:8px;overflow-x:auto}
h1{font-size:22px;margin:0}h2{font-size:16px;margin:0 0 8px;overflow-wrap:anywhere}
h3{font-size:14px;margin:14px 0 4px}a{color:#0b6e99}p{margin:6px 0}
table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}
th{font-weight:500;color:#52606d}
th,td{text-align:left;padding:4px 14px 4px 0;border-bottom:1px solid #eceff2;overflow-wrap:break-word}
svg{display:block;width:100%}text{font-size:11px;text-anchor:middle;fill:#1f2933}
.axis{text-anchor:end;fill:#52606d}.switch rect,.host rect{stroke:#9aa5b1}
.relay rect{stroke:#1f2933;stroke-width:2}.legend{color:#52606d;font-size:13px}
.legend i{display:inline-block;width:11px;height:11px;margin:0 4px -1px 10px}
.failed,.waiting,.recovering{color:#a81e2d;font-weight:600}.running{color:#1d7a55;font-weight:600}
)";

std::string Row(const std::vector<std::string>& cells, std::string_view tag = "td") {
  std::string row = "<tr>";
  for (const std::string& cell : cells) absl::StrAppend(&row, "<", tag, ">", cell, "</", tag, ">");
  return row + "</tr>\n";
}

std::string Anchor(const PageChoice& choice, std::string_view html) {
  return absl::StrCat("<a href=\"?job=", net::EncodeQueryValue(choice.job),
                      "&amp;tree=", choice.tree, choice.paused ? "&amp;paused=1" : "", "\">", html,
                      "</a>");
}

std::string Percent(double fraction) { return absl::StrFormat("%.0f%%", 100 * fraction); }

std::vector<LinkRates> RatesSince(const Baseline& baseline, const Overview& overview) {
  std::vector<LinkRates> rates(overview.totals.size());
  const double seconds = absl::ToDoubleSeconds(overview.at - baseline.at);
  for (size_t link = 0; link < rates.size(); ++link)
    rates[link].derated_to = overview.totals[link].derated_to;
  if (baseline.totals.size() != rates.size() || seconds <= 0) return rates;
  const auto rate = [&](size_t link, double LinkTotal::* total) {
    const double bytes = overview.totals[link].*total - baseline.totals[link].*total;
    return Rate::BitsPerSecond(8 * std::max(bytes, 0.0) / seconds);
  };
  for (size_t link = 0; link < rates.size(); ++link) {
    rates[link].reserved = rate(link, &LinkTotal::reserved_bytes);
    rates[link].used = rate(link, &LinkTotal::carried_bytes);
  }
  return rates;
}

std::string BusiestLinks(const planning::Topology& topology, const std::vector<LinkRates>& rates) {
  const Rate busiest = BusiestRate(rates);
  const auto load = [&](size_t index) {
    return std::max(rates[index].used, rates[index].reserved) /
           rates[index].Scale(topology.links()[index / 2], busiest);
  };
  std::vector<size_t> order(rates.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t index) { return load(index) < 1e-6; });
  if (order.empty()) return "";
  std::ranges::stable_sort(order, std::greater(), load);
  std::string rows = Row({"Busiest links", "Bookable", "Reserved", "Used"}, "th");
  for (const size_t index : order | std::views::take(kLinksListed)) {
    const planning::Link& link = topology.links()[index / 2];
    const auto [from, to] = index % 2 == 0 ? std::pair(link.a, link.b) : std::pair(link.b, link.a);
    const Rate bookable = rates[index].derated_to.value_or(link.bookable);
    const auto share = [&](Rate rate) {
      return bookable > Rate() ? absl::StrCat(FormatRate(rate), " (", Percent(rate / bookable), ")")
                               : FormatRate(rate);
    };
    rows += Row({Escaped(topology.name(from) + " → " + topology.name(to)),
                 bookable > Rate() ? FormatRate(bookable) : "unknown", share(rates[index].reserved),
                 share(rates[index].used)});
  }
  return "<table>" + rows + "</table>";
}

std::string Slowest(const proto::Status::Job& job) {
  const proto::Status::Member* slowest = SlowestWorker(job);
  if (slowest == nullptr) return "";
  return absl::StrCat("rank ", slowest->index(), " on ", Escaped(slowest->node()), ", ",
                      FormatRoundTime(slowest->report().work().recent_compute_seconds()));
}

std::string CompressionRatio(const proto::Status::Job& job) {
  uint64_t plain = 0;
  uint64_t encoded = 0;
  for (const proto::Status::Member& member : job.members()) {
    const proto::Work& work = member.report().work();
    plain += work.up().plain() + work.down().plain();
    encoded += work.up().encoded() + work.down().encoded();
  }
  if (encoded == 0) return "";
  return absl::StrFormat("%s, %.1f ×", Escaped(job.compression()),
                         static_cast<double>(plain) / static_cast<double>(encoded));
}

class Page {
 public:
  Page(const Overview& overview, PageChoice choice)
      : overview_(overview),
        status_(overview.status),
        choice_(std::move(choice)),
        topology_(overview.topology) {
    if (!overview.jobs.contains(choice_.job) && !overview.jobs.empty())
      choice_.job = overview.jobs.begin()->first;
    std::set<std::string> relays;
    for (const proto::Status::Member& relay : status_.relays()) relays.insert(relay.node());
    if (!topology_.nodes().empty() && topology_.nodes().size() <= FabricPicture::kMaxNodes &&
        topology_.links().size() <= FabricPicture::kMaxLinks) {
      picture_.emplace(topology_, std::move(relays));
    }
  }

  std::string Draw(const Baseline& baseline) const {
    return absl::StrCat(
        R"(<!doctype html><html lang="en"><head><meta charset="utf-8"><title>Banyan</title>)",
        R"(<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">)",
        choice_.paused ? "" : R"(<meta http-equiv="refresh" content="2">)", "<style>", kStyle,
        "</style></head><body>", Header(), Jobs(), Network(baseline), Job(), Feeds(),
        "</body></html>\n");
  }

 private:
  std::string Header() const {
    const std::vector<std::string> missing(status_.missing_relays().begin(),
                                           status_.missing_relays().end());
    return absl::StrCat(
        "<header><h1>Banyan</h1><span>", Counted(topology_.HostNames().size(), "host"),
        "</span><span>", Counted(status_.relays_size(), "relay"), "</span>",
        missing.empty() ? ""
                        : "<span class=\"failed\">no relay at " +
                              Escaped(Quoted(planning::CompressHostlist(missing))) + "</span>",
        "<span>", Counted(status_.jobs_size(), "job"), "</span>",
        Anchor({choice_.job, choice_.tree, !choice_.paused}, choice_.paused ? "Resume" : "Pause"),
        "</header>\n");
  }

  std::string JobRow(const proto::Status::Job& job, const Overview::Job* live) const {
    const bool timed = live != nullptr && !live->history.samples().empty();
    return Row({live != nullptr ? Anchor({job.name(), 0, choice_.paused}, Escaped(job.name()))
                                : Escaped(job.name()),
                absl::StrCat("<span class=\"", job.state(), "\">", job.state(), "</span> ",
                             Escaped(job.detail())),
                absl::StrCat(job.workers()), absl::StrCat(job.shards()), absl::StrCat(job.rounds()),
                timed ? FormatRoundTime(TotalSeconds(live->history.samples().back().seconds)) : "",
                Slowest(job), CompressionRatio(job)});
  }

  std::string Jobs() const {
    std::string rows;
    for (const proto::Status::Job& job : status_.jobs())
      rows += JobRow(job, &overview_.jobs.at(job.name()));
    for (const proto::Status::Job& job : status_.ended_jobs() | std::views::reverse)
      rows += JobRow(job, nullptr);
    if (rows.empty()) return "<section><h2>Jobs</h2><p>None has joined yet.</p></section>\n";
    return absl::StrCat("<section><h2>Jobs</h2><table>",
                        Row({"Name", "State", "Workers", "Shards", "Rounds", "A round",
                             "Slowest worker", "Compression"},
                            "th"),
                        rows, "</table></section>\n");
  }

  std::string Network(const Baseline& baseline) const {
    std::string html = "<section><h2>Fabric</h2>";
    if (topology_.nodes().empty())
      return html + "<p>The scheduler has no topology, and no member has come.</p></section>\n";
    const std::vector<LinkRates> rates = RatesSince(baseline, overview_);
    if (picture_) {
      absl::StrAppend(&html, picture_->Loads(rates),
                      R"(<p class="legend">Used, in the busier direction:)",
                      R"(<i style="background:)", kIdle, "\"></i>idle");
      for (const Band& band : kUseBands)
        absl::StrAppend(&html, R"( <i style="background:)", band.colour, "\"></i>", band.label);
      absl::StrAppend(
          &html, R"( <i style="background:)", kInk,
          "\"></i>down or drained. A dotted link is derated, and a bold outline is a relay. A link "
          "of unknown rate is held against the busiest. Point at anything for more.</p>");
    } else {
      html += "<p>It is too large to draw.</p>";
    }
    for (const std::string& note : status_.network_notes() | std::views::take(kNotesListed))
      absl::StrAppend(&html, R"(<p class="legend">)", Escaped(note), "</p>");
    return html + BusiestLinks(topology_, rates) + "</section>\n";
  }

  std::string Trees(const std::vector<JobTree>& trees, bool booked) const {
    const size_t shown = std::min(choice_.tree, trees.size() - 1);
    const JobTree& tree = trees[shown];
    std::string html = "<h3>Tree";
    for (size_t index = 0; index < std::min(trees.size(), kTreesListed); ++index) {
      const std::string number = absl::StrCat(index + 1);
      absl::StrAppend(
          &html, " ",
          index == shown ? number : Anchor({choice_.job, index, choice_.paused}, number));
    }
    absl::StrAppend(&html, "</h3><p>From ", Escaped(Label(tree.vertices.front())), ", ",
                    Counted(Depth(tree), "hop"), " deep",
                    booked ? ", at up to " + FormatRate(tree.rate) : "", ".</p>");
    return picture_ ? html + picture_->Hops(tree) : html;
  }

  std::string Job() const {
    const auto found = overview_.jobs.find(choice_.job);
    if (found == overview_.jobs.end()) return "";
    const auto& [history, trees, booked] = found->second;
    return absl::StrCat("<section><h2>Job ", Escaped(choice_.job), "</h2>",
                        history.samples().empty() ? "<p>No round has ended yet.</p>"
                                                  : "<h3>Round times</h3>" + RoundChart(history),
                        trees.empty() ? "" : Trees(trees, booked), "</section>\n");
  }

  std::string Feeds() const {
    if (status_.feeds().empty()) return "";
    std::string rows = Row({"Name", "Version", "Members", "That have it", ""}, "th");
    for (const proto::Status::Feed& feed : status_.feeds()) {
      const auto has_it = [&](const proto::Status::Member& member) {
        return member.has_version() && member.version() == feed.version();
      };
      rows += Row({Escaped(feed.name()), feed.has_version() ? absl::StrCat(feed.version()) : "",
                   absl::StrCat(feed.members_size()),
                   absl::StrCat(std::ranges::count_if(feed.members(), has_it)),
                   Escaped(feed.detail())});
    }
    return "<section><h2>Feeds</h2><table>" + rows + "</table></section>\n";
  }

  const Overview& overview_;
  const proto::Status& status_;
  PageChoice choice_;
  const planning::Topology& topology_;
  std::optional<FabricPicture> picture_;
};

}  // namespace

std::string DrawPage(const Overview& overview, const Baseline& baseline, const PageChoice& choice) {
  return Page(overview, choice).Draw(baseline);
}

}  // namespace banyan::scheduler
