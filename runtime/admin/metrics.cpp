#include "runtime/admin/metrics.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>
#include <rumor/error.h>

#include "core/util/text.h"
#include "runtime/admin/status.h"

namespace rumor {
namespace {

class Scrape {
 public:
  explicit Scrape(const Status& status) : status_(status) {}

  void add(const std::string& name, const std::string& help, auto value, bool is_set = true) {
    open(name, help);
    if (is_set) put(static_cast<double>(value), {});
  }

  // With `is_set`, a link that lacks the field is left out.
  template <typename Getter>
  void add_links(const std::string& name, const std::string& help, Getter get,
                 bool (Status::Link::*is_set)() const = nullptr) {
    open("link_" + name, help);
    for (const Status::Link& link : status_.links()) {
      if (is_set == nullptr || (link.*is_set)())
        put(static_cast<double>((link.*get)()), {{"neighbour", link.name()}});
    }
  }

  std::vector<prometheus::MetricFamily> take() { return std::move(families_); }

 private:
  void open(const std::string& name, const std::string& help) {
    using prometheus::MetricType;
    families_.push_back({"rumor_" + name,
                         help,
                         name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge,
                         {}});
  }

  void put(double value, std::vector<prometheus::ClientMetric::Label> labels) {
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back();
    labels.insert(labels.begin(), {"peer", status_.name()});
    metric.label = std::move(labels);
    metric.counter.value = metric.gauge.value = value;
  }

  const Status& status_;
  std::vector<prometheus::MetricFamily> families_;
};

class StatusCollector final : public prometheus::Collectable {
 public:
  explicit StatusCollector(std::function<Status()> read) : read_(std::move(read)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    using Link = Status::Link;
    const Status it = read_();
    Scrape scrape(it);
    scrape.add("started", "1 once this peer has the run's weights.", it.started() ? 1 : 0);
    scrape.add("step", "The step that training has reached.", it.progress());
    scrape.add("steps_total", "The steps that this peer has taken itself.", it.steps());
    scrape.add("members", "The peers in the run, as this one sees it.",
               std::ranges::count(it.peers(), true, &Status::Peer::present));
    scrape.add("loss", "The last loss that was reported.", it.loss(), it.has_loss());
    scrape.add("step_seconds", "A recent step, with its waits.",
               it.work_per_step() + it.wait_per_step());
    scrape.add("step_waiting_seconds", "The waits of a recent step.", it.wait_per_step());
    scrape.add("waiting_seconds_total", "Time spent waiting for others.", it.seconds_waiting());
    scrape.add("sent_bytes_total", "Payloads and framing, on all links.", it.bytes_sent());
    scrape.add("received_bytes_total", "Payloads and framing, on all links.", it.bytes_received());
    scrape.add("rollbacks_total", "Times that NaN, Inf or a jump sent the weights back.",
               it.rollbacks());
    scrape.add("disagreement_ratio", "The mean distance from a neighbour, over the weights' size.",
               it.disagreement(), it.has_disagreement());
    scrape.add_links("waiting_seconds_total", "Time spent waiting for it.", &Link::seconds_waiting);
    scrape.add_links("sent_bytes_total", "Payloads since the link opened.", &Link::bytes_sent);
    scrape.add_links("received_bytes_total", "Payloads since the link opened.",
                     &Link::bytes_received);
    scrape.add_links("round_trip_seconds", "The round trip of recent frames.", &Link::round_trip,
                     &Link::has_round_trip);
    scrape.add_links("disagreement_ratio", "The distance from it, over the weights' size.",
                     &Link::disagreement, &Link::has_disagreement);
    return scrape.take();
  }

 private:
  std::function<Status()> read_;
};

}  // namespace

std::optional<Address> parse_metrics_address(const std::string& text) {
  if (trim(text).empty()) return std::nullopt;
  try {
    Address address =
        Address::parse(parse_integer(trim(text)) ? cat("127.0.0.1:", trim(text)) : text);
    if (address.is_loopback() && !address.is_literal()) return Address{"127.0.0.1", address.port};
    if (address.is_literal()) return address;
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(cat("metrics is ", error.what()));
  }
  throw InvalidArgument(cat("metrics is ", quote(text), ", but must be a port or IP:PORT, as in ",
                            "7500 or \"0.0.0.0:7500\"."));
}

MetricsEndpoint::MetricsEndpoint(const Address& address, std::function<Status()> read)
    : collector_(std::make_shared<StatusCollector>(std::move(read))) {
  try {
    check_can_listen(address);
    exposer_ = std::make_unique<prometheus::Exposer>(address.text());
  } catch (const std::exception& error) {
    throw InvalidArgument(cat("cannot serve metrics: ", error.what()));
  }
  exposer_->RegisterCollectable(collector_);
}

MetricsEndpoint::~MetricsEndpoint() = default;

}  // namespace rumor
