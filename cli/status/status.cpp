// The commands `rumor status` and `rumor stop`.

#include <rumor/error.h>
#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/status/diagnosis.h"
#include "cli/table.h"
#include "cli/units.h"
#include "runtime/util/command.h"

namespace rumor::cli {
namespace {

using Record = nlohmann::ordered_json;

Record or_null(bool is_set, double value) { return is_set ? Record(value) : Record(); }

std::vector<std::string> link_names(const Status& status, bool only_awaited) {
  std::vector<std::string> names;
  for (const Status::Link& link : status.links()) {
    if (link.awaited() || !only_awaited) names.push_back(link.name());
  }
  return names;
}

// In steps per second. None before the first step.
std::optional<double> pace_of(const Status& status) {
  if (status.work_per_step() <= 0) return std::nullopt;
  return 1 / (status.work_per_step() + status.wait_per_step());
}

// A peer that no longer answers counts with the steps that it last reported.
double count_all_steps(const std::vector<PeerReport>& reports) {
  double steps = 0;
  for (const PeerReport& it : reports) steps += static_cast<double>(it.steps.value_or(0));
  return steps;
}

double share_of(const Status& status, double all_steps) {
  return static_cast<double>(status.steps()) / std::max(all_steps, 1.0);
}

Record record_of(const PeerReport& it, double all_steps) {
  Record peer = {{"name", it.peer.name},
                 {"address", it.peer.address.empty() ? Record() : Record(it.peer.address.text())},
                 {"state", it.state()}};
  if (const auto& status = it.answer.status) {
    peer.update(
        {{"step", status->progress()},
         {"round", status->round()},
         {"steps", status->steps()},
         {"steps_per_second", or_null(pace_of(*status).has_value(), pace_of(*status).value_or(0))},
         {"share", or_null(all_steps > 0, share_of(*status, all_steps))},
         {"loss", or_null(status->has_loss(), status->loss())},
         {"step_seconds", status->work_per_step() + status->wait_per_step()},
         {"step_seconds_waiting", status->wait_per_step()},
         {"seconds_waiting", status->seconds_waiting()},
         {"bytes_sent", status->bytes_sent()},
         {"bytes_received", status->bytes_received()},
         {"disagreement", or_null(status->has_disagreement(), status->disagreement())},
         {"rollbacks", status->rollbacks()},
         {"links", link_names(*status, false)},
         {"waits_for", link_names(*status, true)}});
  } else if (it.asked) {
    peer["error"] = explain(it.answer);
  }
  return peer;
}

std::string status_as_json(const std::vector<PeerReport>& reports) {
  Record all = {
      {"peers", Record::array()}, {"links", Record::array()}, {"trouble", Record::array()}};
  const double all_steps = count_all_steps(reports);
  for (const PeerReport& it : reports) {
    all["peers"].push_back(record_of(it, all_steps));
    if (!it.answer.status) continue;
    for (const Status::Link& link : it.answer.status->links()) {
      all["links"].push_back(
          {{"from", it.peer.name},
           {"to", link.name()},
           {"bytes_sent", link.bytes_sent()},
           {"bytes_received", link.bytes_received()},
           {"round_trip_seconds", or_null(link.has_round_trip(), link.round_trip())},
           {"step_seconds_waiting", link.wait_per_step()},
           {"seconds_waiting", link.seconds_waiting()},
           {"disagreement", or_null(link.has_disagreement(), link.disagreement())}});
    }
  }
  for (const Trouble& it : diagnose(reports)) {
    all["trouble"].push_back({{"kind", it.kind}, {"peers", it.peers}, {"text", it.text}});
  }
  return all.dump(-1, ' ', false, Record::error_handler_t::replace) + "\n";
}

std::string disagreement_text(const auto& report) {
  const double share = report.disagreement();
  return report.has_disagreement() ? rounded(100 * share, share < 1 ? 2 : 4) + "%" : "-";
}

std::string waiting_text(double wait, const Status& status) {
  const double step = status.work_per_step() + status.wait_per_step();
  return status.work_per_step() > 0 ? fixed(std::min(100.0, 100 * wait / step), 0) + "%" : "-";
}

TableRow row_of(const PeerReport& it, double all_steps) {
  if (!it.answer.status) return {it.peer.name, it.state(), it.asked ? it.failure() : "only dials"};
  const Status& status = *it.answer.status;
  const auto most = std::ranges::max_element(status.links(), {}, &Status::Link::wait_per_step);
  const bool waits =
      most != status.links().end() && most->wait_per_step() > status.work_per_step() / 20;
  const std::optional<double> pace = pace_of(status);
  return {
      it.peer.name,
      it.state(),
      cat(status.progress()),
      status.has_loss() ? rounded(status.loss(), 4) : "-",
      status.work_per_step() > 0 ? time_text(status.work_per_step() + status.wait_per_step()) : "-",
      pace ? (*pace < 100 ? rounded(*pace) : fixed(*pace, 0)) + "/s" : "-",
      all_steps > 0 ? fixed(100 * share_of(status, all_steps), 0) + "%" : "-",
      waiting_text(status.wait_per_step(), status),
      waits ? most->name() : "-",
      size_text(static_cast<double>(status.bytes_sent())),
      disagreement_text(status)};
}

std::string status_as_text(const std::vector<PeerReport>& reports) {
  std::vector<TableRow> peers = {{"PEER", "STATE", "STEP", "LOSS", "STEP TIME", "PACE", "SHARE",
                                  "WAITING", "MOST FOR", "SENT", "DISAGREEMENT"}};
  std::vector<TableRow> links = {{"FROM", "TO", "SENT", "ROUND TRIP", "WAITING", "DISAGREEMENT"}};
  const double all_steps = count_all_steps(reports);
  for (const PeerReport& it : reports) {
    peers.push_back(row_of(it, all_steps));
    if (!it.answer.status) continue;
    for (const Status::Link& link : it.answer.status->links()) {
      links.push_back({it.peer.name, link.name(), size_text(static_cast<double>(link.bytes_sent())),
                       link.has_round_trip() ? time_text(link.round_trip()) : "-",
                       waiting_text(link.wait_per_step(), *it.answer.status),
                       disagreement_text(link)});
    }
  }
  // The most useful lines come last, because those stay on the screen.
  std::string text = (links.size() > 1 ? align(links) + "\n" : "") + align(peers) + "\n";
  const std::vector<Trouble> troubles = diagnose(reports);
  for (const Trouble& it : troubles) text += "Trouble: " + it.text + "\n";
  return troubles.empty() ? text + "No peer or link stands out.\n" : text;
}

std::string show(const std::vector<PeerReport>& reports, const RemoteArguments& arguments) {
  return arguments.json ? status_as_json(reports) : status_as_text(reports);
}

// Waits for a first answer as long as it takes. After that, it outlasts an outage.
void watch(Survey& survey, const RemoteArguments& arguments) {
  constexpr Seconds kLongestOutage{60};
  const bool redraws = isatty(STDOUT_FILENO) != 0 && environment_variable("TERM") != "dumb";
  const char* separator = arguments.json ? "" : redraws ? "\x1b[H\x1b[2J" : "\n";
  std::optional<std::chrono::steady_clock::time_point> last_answer;
  for (bool is_waiting = false; std::cout; pause_for(Seconds(arguments.every))) {
    try {
      const std::string text = show(survey.take({}), arguments);
      std::cout << separator << text << std::flush;
      last_answer = std::chrono::steady_clock::now();
      is_waiting = false;
    } catch (const PeerFailure& failure) {
      if (!last_answer && survey.was_refused()) throw;
      if (last_answer && (survey.has_run_ended() ||
                          std::chrono::steady_clock::now() > *last_answer + kLongestOutage)) {
        std::cerr << "rumor: no peer answers any more.\n";
        return;
      }
      if (!std::exchange(is_waiting, true))
        std::cerr << "rumor: waiting, since " << failure.what() << "\n";
    }
  }
}

}  // namespace

int show_status(const RemoteArguments& arguments) {
  Survey survey(arguments);
  if (!arguments.watch) return std::cout << show(survey.take({}), arguments), 0;
  catch_stop_signals();
  try {
    watch(survey, arguments);
  } catch (const Interrupted&) {
    return 0;
  }
  return 0;
}

int stop_run(const RemoteArguments& arguments) {
  Survey survey(arguments);
  const std::vector<PeerReport>& reports = survey.take({.stop = true});
  std::vector<TableRow> rows;
  for (const PeerReport& it : reports) {
    TableRow& row = rows.emplace_back(row_of(it, 0));
    row.resize(3);
    if (it.answer.status) row[2].insert(0, "step ");
  }
  std::cout << (arguments.json ? status_as_json(reports) : align(rows));
  return 0;
}

}  // namespace rumor::cli
