#include "cli/report/history.h"

#include <rumor/error.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "core/util/text.h"

namespace rumor::cli {
namespace {

using Entry = nlohmann::json;

constexpr double kKnownFormat = 1;
constexpr std::size_t kMaxLineBytes = std::size_t{1} << 20;

std::optional<double> number_in(const Entry& entry, const char* key) {
  const auto found = entry.find(key);
  if (found == entry.end() || !found->is_number()) return std::nullopt;
  return std::clamp(found->get<double>(), -1e30, 1e30);
}

double count_in(const Entry& entry, const char* key) {
  return std::max(0.0, number_in(entry, key).value_or(0));
}

std::string text_in(const Entry& entry, const char* key) {
  const auto found = entry.find(key);
  if (found == entry.end() || found->is_structured()) return "";
  return found->is_string() ? found->get<std::string>() : found->dump();
}

// One peer's log lines, from its last start at step 0, or else from its first line in the run.
// Times are Unix times.
struct PeerLog {
  std::string name;
  double run_began = 0;
  double began = 0;
  bool from_step_0 = false;
  std::vector<std::string> neighbours{};
  std::map<std::string, std::string> settings{};
  std::vector<History::Sample> samples{};
  std::vector<History::Event> events{};
  std::vector<History::Event> member_changes{};
  bool is_finished = false;
  std::optional<double> test_accuracy{};
  std::optional<double> test_loss{};
  History::Moment now{};
  bool has_ended = true;
  bool saw_run_end = false;

  // The peers' clocks may differ a little.
  bool is_of_earlier_run() const { return now.seconds < run_began - (saw_run_end ? 0 : 5); }

  void read(const Entry& entry) {
    const std::string kind = text_in(entry, "event");
    if (kind == "start") return start(entry);
    const double before = std::exchange(now.seconds, started_ + count_in(entry, "seconds"));
    now.step = number_in(entry, "step") ? count_in(entry, "step") : now.step;
    if (kind == "step") return step(entry, now.seconds - before);
    // An error before a start counts its seconds from another origin.
    if (kind == "error" && has_ended) now.seconds = before;
    if (kind == "error") note(events, "failed: " + text_in(entry, "message"));
    if (kind == "stop") note(events, "stopped");
    saw_run_end = saw_run_end || kind == "stop" || kind == "end";
    has_ended = has_ended || kind == "error" || saw_run_end;
    if (kind != "end") return;
    is_finished = true;
    test_accuracy = number_in(entry, "test_accuracy");
    test_loss = number_in(entry, "test_loss");
    samples.push_back({now});
    samples.back().values[History::kTestAccuracy] = test_accuracy;
    samples.back().values[History::kTestLoss] = test_loss;
  }

  void note(std::vector<History::Event>& list, std::string text) const {
    list.push_back({now, name, std::move(text)});
  }

  // These count from the last start.
  double started_ = 0;
  double sent_before_ = 0;
  double sent_ = 0;
  double waited_ = 0;
  double rollbacks_ = 0;
  double members_ = 0;

 private:
  void start(const Entry& entry) {
    const History::Moment moment = {count_in(entry, "unix_time"), count_in(entry, "first_step")};
    const bool first = settings.empty() || moment.step == 0 || is_of_earlier_run();
    if (first) {
      *this = {name, run_began, moment.seconds, moment.step == 0};
      for (const Entry& it : entry.contains("neighbours") ? entry["neighbours"] : kNone) {
        if (it.is_string()) neighbours.push_back(it.get<std::string>());
      }
    }
    if (!has_ended) note(events, "died");
    now = moment;
    if (moment.step > 0) note(events, first ? "joined" : "started again");
    for (const char* key : {"model", "parameters", "algorithm", "codec", "interval", "overlap",
                            "skew_correction", "split"}) {
      settings[key] = text_in(entry, key);
    }
    started_ = moment.seconds;
    sent_before_ += std::exchange(sent_, 0);
    waited_ = rollbacks_ = 0;
    has_ended = saw_run_end = is_finished = false;
    test_accuracy = test_loss = std::nullopt;
  }

  void step(const Entry& entry, double elapsed) {
    const auto percent = [](std::optional<double> it) { return it ? 100 * *it : it; };
    const double waited = count_in(entry, "seconds_waiting");
    const double wait = waited - std::exchange(waited_, waited);
    sent_ = count_in(entry, "bytes_sent");
    if (entry.contains("interval")) settings["interval"] = text_in(entry, "interval");
    samples.push_back({now,
                       {number_in(entry, "loss"), number_in(entry, "test_loss"),
                        number_in(entry, "accuracy"), number_in(entry, "test_accuracy"),
                        percent(number_in(entry, "disagreement")), (sent_before_ + sent_) / 1e6,
                        elapsed > 0 ? percent(std::clamp(wait / elapsed, 0.0, 1.0)) : std::nullopt,
                        number_in(entry, "members")}});
    if (const double count = count_in(entry, "rollbacks"); count > std::exchange(rollbacks_, count))
      note(events, "had NaN or Inf, and went back to its published weights");
    const double members = count_in(entry, "members");
    if (const double before = std::exchange(members_, members); before > 0 && before != members) {
      note(member_changes, cat("saw the members go from ", before, " to ", members));
    }
  }

  static inline const Entry kNone = Entry::array();
};

PeerLog read_log(const std::filesystem::path& file, double run_began,
                 std::vector<std::string>& notices) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw InvalidArgument(cat("cannot read ", quote(file.string()), "."));
  PeerLog log{file.stem(), run_began};
  std::string line(kMaxLineBytes, '\0');
  std::size_t damaged = 0;
  for (std::size_t number = 1; stream.getline(line.data(), kMaxLineBytes); ++number) {
    const std::string_view text(line.data(), stream.gcount() - (stream.eof() ? 0 : 1));
    const Entry entry = Entry::parse(text, nullptr, false);
    if (count_in(entry, "format") > kKnownFormat) {
      throw InvalidArgument(cat(file.string(), ":", number, ": this is format ",
                                text_in(entry, "format"), ", of a later Rumor. Upgrade this one."));
    }
    if (entry.is_object()) log.read(entry);
    // A last line without a newline is still being written.
    if (!entry.is_object() && !stream.eof() && !trim(text).empty()) ++damaged;
  }
  if (!stream.eof()) {
    throw InvalidArgument(cat(file.string(), ": a line has more than ", kMaxLineBytes, " bytes."));
  }
  if (damaged > 0 && !log.settings.empty()) {
    notices.push_back(cat(printable(file.string(), 1000), ": ", damaged,
                          damaged == 1 ? " damaged line is" : " damaged lines are", " left out."));
  }
  return log;
}

std::vector<PeerLog> read_logs(const std::filesystem::path& folder,
                               std::vector<std::string>& notices) {
  std::error_code problem;
  std::vector<PeerLog> logs;
  for (const auto& file : std::filesystem::directory_iterator(folder, problem)) {
    if (file.path().extension() != ".jsonl" || !file.is_regular_file()) continue;
    if (PeerLog log = read_log(file, 0, notices); !log.settings.empty())
      logs.push_back(std::move(log));
  }
  if (logs.empty()) {
    throw InvalidArgument(cat(quote(folder.string()), ": ",
                              problem ? problem.message() : "it has no log of a peer that started",
                              ". Give the --out folder of a launch or a job, or a log_dir."));
  }
  const auto lateness = [](const PeerLog& it) { return std::pair(it.from_step_0, it.began); };
  const PeerLog latest = std::ranges::max(logs, {}, lateness);
  for (PeerLog& log : logs) {
    if (!latest.from_step_0 || log.began >= latest.began) continue;
    std::vector<std::string> said;
    log = read_log(folder / (log.name + ".jsonl"), latest.began, said);
    if (log.is_of_earlier_run()) {
      notices.push_back(
          cat("the log of ", quote(log.name), " is of an earlier run, and left out."));
    }
  }
  std::erase_if(logs, [](const PeerLog& it) { return it.is_of_earlier_run(); });
  std::ranges::sort(logs, {}, [](const PeerLog& it) { return std::pair(it.name.size(), it.name); });
  return logs;
}

void join_up(const std::vector<PeerLog>& logs, History& history) {
  std::map<std::string, Rank> ranks;
  const auto rank_of = [&](const std::string& name) {
    const auto [found, added] = ranks.emplace(name, ranks.size());
    if (added) history.names.push_back(name);
    if (ranks.size() > kMaxPeers) throw InvalidArgument(cat("more than ", kMaxPeers, " peers."));
    return found->second;
  };
  for (const PeerLog& log : logs) rank_of(log.name);
  std::vector<Edge> edges;
  for (const PeerLog& log : logs) {
    for (const std::string& other : log.neighbours)
      edges.emplace_back(rank_of(log.name), rank_of(other));
  }
  history.graph = Graph(ranks.size(), edges);
}

}  // namespace

History read_history(const std::filesystem::path& folder, std::vector<std::string>& notices) {
  std::vector<PeerLog> logs = read_logs(folder, notices);
  History history;
  join_up(logs, history);
  const PeerLog& witness = *std::ranges::max_element(
      logs, {}, [](const PeerLog& it) { return std::pair(it.saw_run_end, it.now.seconds); });
  history.settings = witness.settings;
  history.is_finished = witness.is_finished;
  history.test_accuracy = witness.test_accuracy;
  history.test_loss = witness.test_loss;
  history.events = witness.member_changes;
  const bool is_over = witness.saw_run_end;
  const double began = std::ranges::min(logs, {}, &PeerLog::began).began;
  for (PeerLog& log : logs) {
    if (is_over && !log.has_ended) log.note(log.events, "was lost");
    if (history.is_finished && !log.is_finished) history.lost.insert(log.name);
    history.events.insert(history.events.end(), log.events.begin(), log.events.end());
    for (History::Sample& it : log.samples) it.seconds = std::max(0.0, it.seconds - began);
    history.samples.push_back(std::move(log.samples));
  }
  for (History::Event& it : history.events) it.seconds = std::max(0.0, it.seconds - began);
  std::ranges::stable_sort(history.events, {}, &History::Event::seconds);
  return history;
}

}  // namespace rumor::cli
