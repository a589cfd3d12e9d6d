#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/util/descriptor.h"

namespace rumor::cli {

/// The processes of a launch. Each leads a process group, so that its own children end with it.
/// None outlives the launcher, even if the launcher is killed.
class Children {
 public:
  struct Child {
    pid_t pid = 0;
    std::optional<int> wait_status{};
    Descriptor errors{};
    std::string unread{};

    bool running() const { return pid != 0 && !wait_status; }
    bool failed() const { return wait_status && *wait_status != 0; }
    /// The exit status as a shell would report it.
    int exit_status() const;
    /// Returns text such as "exited with status 1".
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

  /// With `capture`, stdout is dropped and stderr comes through `take_lines`. Otherwise the child
  /// inherits both. Throws InvalidArgument if the command cannot be run.
  void start(std::size_t index, std::vector<std::string> command,
             const std::map<std::string, std::string>& variables, bool capture);

  /// Returns the children that have ended since the last call. A child that was killed comes first,
  /// since the others may only be reporting its death.
  std::vector<std::size_t> reap();
  bool any_running() const;
  /// Whether a signal has stopped that child.
  bool is_stopped(std::size_t index) const;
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
