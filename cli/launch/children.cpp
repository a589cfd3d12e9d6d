#include "cli/launch/children.h"

#include <fcntl.h>
#include <rumor/error.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "core/util/text.h"

namespace rumor::cli {
namespace {

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
      throw Error(cat("cannot start a peer: ", std::strerror(errno), "."));
    }
    out = Descriptor(ends[0]);
    in = Descriptor(ends[1]);
  }
  Descriptor out;
  Descriptor in;
};

std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> entries;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    if (!variables.contains(std::string(split(*entry, '=')[0]))) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : variables) entries.push_back(cat(name, "=", value));
  return entries;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

// Runs in the new process. The launcher has other threads, so this must not allocate.
[[noreturn]] void become(char* const* words, char* const* environment, pid_t launcher, int errors,
                         int report) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(1);
  // Outside the terminal's foreground group, a read from it would stop the process.
  const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
  dup2(nothing, STDIN_FILENO);
  if (errors >= 0) {
    dup2(nothing, STDOUT_FILENO);
    dup2(errors, STDERR_FILENO);
  }
  execvpe(words[0], words, environment);
  const int cause = errno;
  _exit(write(report, &cause, sizeof cause) > 0 ? 127 : 126);
}

}  // namespace

int Children::Child::exit_status() const {
  return WIFSIGNALED(*wait_status) ? 128 + WTERMSIG(*wait_status) : WEXITSTATUS(*wait_status);
}

std::string Children::Child::ending() const {
  if (!WIFSIGNALED(*wait_status)) return cat("exited with status ", exit_status());
  const int signal = WTERMSIG(*wait_status);
  return cat("died of signal ", signal, " (", strsignal(signal), ")");
}

Children::~Children() { stop(SIGKILL, {}); }

void Children::start(std::size_t index, std::vector<std::string> command,
                     const std::map<std::string, std::string>& variables, bool capture) {
  std::vector<std::string> entries = environment_with(variables);
  const std::vector<char*> environment = pointers_to(entries);
  const std::vector<char*> words = pointers_to(command);
  Pipe errors;
  Pipe report;
  const pid_t launcher = getpid();
  const pid_t pid = fork();
  if (pid < 0) throw Error(cat("cannot start a peer: ", std::strerror(errno), "."));
  if (pid == 0)
    become(words.data(), environment.data(), launcher, capture ? errors.in.get() : -1,
           report.in.get());

  Child& child = children_[index] = {pid};
  if (capture) {
    fcntl(errors.out.get(), F_SETFL, O_NONBLOCK);
    child.errors = std::move(errors.out);
  }
  // If exec succeeds, the pipe closes with nothing written to it.
  report.in = Descriptor();
  int cause = 0;
  if (read(report.out.get(), &cause, sizeof cause) > 0) {
    std::error_code ignored;
    const char* hint = std::filesystem::is_regular_file(command[0], ignored)
                           ? " For a script, name its interpreter, as in `-- python train.py`."
                           : "";
    throw InvalidArgument(
        cat("cannot run ", quote(command[0]), ": ", std::strerror(cause), ".", hint));
  }
}

std::vector<std::size_t> Children::reap() {
  std::vector<std::size_t> ended;
  for (std::size_t index = 0; index < children_.size(); ++index) {
    Child& child = children_[index];
    if (!child.running()) continue;
    siginfo_t info{};
    waitid(P_PID, child.pid, &info, WEXITED | WNOHANG | WNOWAIT);
    if (info.si_pid == 0) continue;
    // Until the child is reaped, no other group can have its number.
    kill(-child.pid, SIGKILL);
    waitpid(child.pid, &child.wait_status.emplace(), 0);
    ended.insert(WIFSIGNALED(*child.wait_status) ? ended.begin() : ended.end(), index);
  }
  return ended;
}

bool Children::any_running() const { return std::ranges::any_of(children_, &Child::running); }

bool Children::is_stopped(std::size_t index) const {
  siginfo_t info{};
  waitid(P_PID, children_[index].pid, &info, WSTOPPED | WNOHANG | WNOWAIT);
  return info.si_pid != 0;
}

std::vector<Children::Line> Children::take_lines() {
  std::vector<Line> lines;
  std::array<char, 4096> buffer{};
  for (std::size_t index = 0; index < children_.size(); ++index) {
    Child& child = children_[index];
    for (ssize_t got = 0; (got = read(child.errors.get(), buffer.data(), buffer.size())) > 0;) {
      child.unread.append(buffer.data(), got);
    }
    if (child.wait_status && !child.unread.empty() && !child.unread.ends_with('\n')) {
      child.unread += '\n';
    }
    auto pieces = split(child.unread, '\n');
    std::string rest(pieces.back());
    pieces.pop_back();
    for (const std::string_view piece : pieces) lines.push_back({index, std::string(piece)});
    child.unread = std::move(rest);
  }
  return lines;
}

bool Children::wait(std::chrono::milliseconds time) {
  const auto deadline = std::chrono::steady_clock::now() + time;
  for (reap(); any_running(); reap()) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

void Children::signal(std::size_t index, int signal) const {
  if (children_[index].running()) kill(-children_[index].pid, signal);
}

void Children::stop(int signal, std::chrono::milliseconds grace) {
  for (std::size_t index = 0; index < children_.size(); ++index) this->signal(index, signal);
  if (signal == SIGKILL) {
    wait(std::chrono::seconds(10));
  } else if (!wait(grace)) {
    stop(SIGKILL, {});
  }
}

}  // namespace rumor::cli
