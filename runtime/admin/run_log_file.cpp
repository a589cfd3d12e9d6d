#include "runtime/admin/run_log_file.h"

#include <fcntl.h>
#include <rumor/error.h>

#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/util/text.h"
#include "runtime/util/files.h"
#include "runtime/util/log.h"

namespace rumor {

RunLogFile::RunLogFile(const std::filesystem::path& folder, const std::string& peer)
    : path_(folder / (peer + ".jsonl")), peer_(peer) {
  make_folder(folder);
  file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (file_.get() < 0)
    throw InvalidArgument(cat("cannot write ", path_.string(), ": ", std::strerror(errno), "."));
}

void RunLogFile::keep_others_out() {
  claim_ = claim(path_);
  if (!claim_) {
    throw InvalidArgument(
        cat("a peer named ", quote(peer_), " already runs in ", path_.parent_path().string(),
            ", so its log and port are in use. End that one, or give this one another --name."));
  }
}

void RunLogFile::start(const ValidatedOptions& options, const std::vector<std::string>& neighbours,
                       const Stats& stats, const Fields& own) {
  start_ = std::chrono::steady_clock::now();
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  append({{"event", "start"},
          {"format", kResultsFormat},
          {"unix_time", now.count()},
          {"peer", peer_},
          {"neighbours", neighbours},
          {"parameters", stats.parameters},
          {"algorithm", options.algorithm},
          {"codec", options.codec},
          {"interval", stats.interval},
          {"overlap", options.overlap},
          {"skew_correction", options.skew_correction},
          {"kernel", stats.kernel}},
         own);
}

void RunLogFile::step(std::size_t members, const Stats& stats, const Fields& own) {
  append({{"event", "step"},
          {"seconds", seconds()},
          {"members", members},
          {"disagreement", stats.disagreement},
          {"bytes_sent", stats.bytes_sent},
          {"interval", stats.interval},
          {"seconds_waiting", stats.seconds_waiting},
          {"rollbacks", stats.rollbacks}},
         own);
}

void RunLogFile::write(const char* event, const Fields& own) {
  append({{"event", event}, {"seconds", seconds()}}, own);
}

double RunLogFile::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void RunLogFile::append(Fields line, const Fields& own) {
  line.update(own);
  const std::string text = line.dump(-1, ' ', false, Fields::error_handler_t::replace) + '\n';
  const ssize_t written = ::write(file_.get(), text.data(), text.size());
  if (std::cmp_equal(written, text.size())) return;
  const int cause = written < 0 ? errno : ENOSPC;
  if (written > 0) std::ignore = ftruncate(file_.get(), lseek(file_.get(), 0, SEEK_END) - written);
  if (std::exchange(warned_, true)) return;
  Log(peer_).warn(
      cat("cannot write ", path_.string(), ": ", std::strerror(cause), ". Training goes on."));
}

}  // namespace rumor
