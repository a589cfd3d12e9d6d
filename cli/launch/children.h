#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/util/descriptor.h"

namespace rumor::cli {

/// The processes of a launch. Each leads a process group, so that what it starts ends with it, and
/// none outlives the launcher, even if that is killed.
class Children {
 public:
  struct Child {
    pid_t pid = 0;
    std::optional<int> wait_status{};
    Descriptor errors{};
    std::string unread{};

    bool running() const { return pid != 0 && !wait_status; }
    bool failed() const { return wait_status && *wait_status != 0; }
    /// As a shell reports it.
    int exit_status() const;
    /// Such as "exited with status 1".
    std::string ending() const;
  };
  struct Line {
    std::size_t child;
    std::string text;
  };

  explicit Children(std::size_t count) : children_(count) {}
  ~Children();
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;

  /// With `capture`, stdout is dropped and stderr comes through `take_lines`. Otherwise both are
  /// ours. Throws InvalidArgument if the command cannot be run.
  void start(std::size_t index, std::vector<std::string> command,
             const std::map<std::string, std::string>& variables, bool capture);

  /// Returns those that have ended since the last call. One that was killed comes before those that
  /// may only report it.
  std::vector<std::size_t> reap();
  bool any_running() const;
  std::vector<Line> take_lines();
  const Child& operator[](std::size_t index) const { return children_[index]; }

  void signal(std::size_t index, int signal) const;
  /// Sends a signal to all, and kills those that are left after `grace`.
  void stop(int signal, std::chrono::milliseconds grace);

 private:
  /// Returns whether all have ended within that time.
  bool wait(std::chrono::milliseconds time);

  std::vector<Child> children_;
};

}  // namespace rumor::cli
