// Metrics holds one scrape's metrics, in Prometheus's text format. docs/monitoring.md lists them.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "proto/control.pb.h"

namespace banyan::net {

class Metrics {
 public:
  using Labels = std::map<std::string, std::string>;

  // `name` goes after "banyan_". One that ends in "_total" is a counter, and any other a gauge.
  // Values with equal labels add up.
  void Add(const std::string& name, std::string_view help, const Labels& labels, double value);
  // Adds all that a member reports, under names that start with `prefix`.
  void AddReport(const std::string& prefix, const Labels& labels, const proto::Report& report);

  std::string Text() const;

 private:
  struct Family {
    std::string help;
    std::map<Labels, double> values;
  };

  void AddDatagrams(const std::string& prefix, const Labels& labels,
                    const proto::Report::Datagrams& datagrams);
  void AddWork(const Labels& labels, const proto::Work& work);

  std::map<std::string, Family> families_;
};

Metrics::Labels With(Metrics::Labels labels, const std::string& name, std::string_view value);

}  // namespace banyan::net
