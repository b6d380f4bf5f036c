#include "net/monitor/metrics.h"

#include <prometheus/text_serializer.h>

#include "base/text.h"
#include "net/control/phases.h"

namespace banyan::net {

Metrics::Labels With(Metrics::Labels labels, const std::string& name, std::string_view value) {
  labels[name] = value;
  return labels;
}

void Metrics::Add(const std::string& name, std::string_view help, const Labels& labels,
                  double value) {
  Family& family = families_[name];
  family.help = help;
  family.values[labels] += value;
}

void Metrics::AddReport(const std::string& prefix, const Labels& labels,
                        const proto::Report& report) {
  const auto both_ways = [&](const std::string& name, std::string_view help, const Labels& own,
                             uint64_t sent, uint64_t received) {
    Add(prefix + name, help, With(own, "direction", "sent"), sent);
    Add(prefix + name, help, With(own, "direction", "received"), received);
  };
  both_ways("_bytes_total", "Frames on all data connections.", labels,
            report.traffic().sent_bytes(), report.traffic().received_bytes());
  for (const proto::Report::Hop& hop : report.hops()) {
    both_ways("_hop_bytes_total", "Frames to and from one child in the trees.",
              With(With(labels, "child", hop.to()), "transport", hop.transport()), hop.sent_bytes(),
              hop.received_bytes());
  }
  Add(prefix + "_streams", "Open streams.", labels, report.streams());
  Add(prefix + "_connections", "Open data connections.", labels, report.connections());
  Add(prefix + "_buffer_bytes", "Pooled buffers.", labels, report.buffer_bytes());
  Add(prefix + "_longest_turn_seconds", "The most processor time in one turn of its event loop.",
      labels, report.longest_turn_seconds());
  if (report.has_datagrams()) AddDatagrams(prefix, labels, report.datagrams());
  for (const proto::Forwarding::Packets& each : report.forwarding().packets()) {
    Add(prefix + "_kernel_packets_total",
        "Packets of multicasts that the forwarding plane has had.",
        With(labels, "outcome", each.outcome()), each.count());
  }
  if (report.has_work()) AddWork(labels, report.work());
}

void Metrics::AddDatagrams(const std::string& prefix, const Labels& labels,
                           const proto::Report::Datagrams& datagrams) {
  for (const auto& [use, bytes] : {std::pair("sent", datagrams.sent_bytes()),
                                   {"unicast_repair", datagrams.unicast_repair_bytes()},
                                   {"multicast_repair", datagrams.multicast_repair_bytes()},
                                   {"received", datagrams.received_bytes()}}) {
    Add(prefix + "_datagram_bytes_total", "Frames in datagrams.", With(labels, "use", use), bytes);
  }
  Add(prefix + "_datagram_slowdowns_total", "How often loss has cut a multicast's rate.", labels,
      datagrams.slowdowns());
  Add(prefix + "_datagram_rejections_total", "Frames that were forged or damaged.", labels,
      datagrams.rejected());
}

void Metrics::AddWork(const Labels& labels, const proto::Work& work) {
  Add("worker_rounds_total", "Rounds that the worker has finished.", labels, work.rounds());
  for (const Phase& phase : kPhases) {
    Add("worker_phase_seconds_total", "Those rounds' time, by phase.",
        With(labels, "phase", phase.name), (work.seconds().*phase.get)());
  }
  for (const bool up : {true, false}) {
    const proto::Work::Bytes& bytes = up ? work.up() : work.down();
    const Labels own = With(labels, "direction", up ? "sent" : "received");
    Add("worker_plain_bytes_total", "Tensor data without compression.", own, bytes.plain());
    Add("worker_encoded_bytes_total", "The same data as it travelled.", own, bytes.encoded());
  }
}

std::string Metrics::Text() const {
  std::vector<prometheus::MetricFamily> families;
  families.reserve(families_.size());
  for (const auto& [name, own] : families_) {
    const auto type =
        name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    prometheus::MetricFamily& family = families.emplace_back("banyan_" + name, own.help, type);
    for (const auto& [labels, value] : own.values) {
      prometheus::ClientMetric& metric = family.metric.emplace_back();
      for (const auto& [label, text] : labels) metric.label.push_back({label, Printable(text)});
      metric.counter.value = metric.gauge.value = value;
    }
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace banyan::net
