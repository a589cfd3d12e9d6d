#pragma once

#include "runtime/peer/program_log.h"
#include "runtime/peer/session.h"

namespace rumor {

/// What lasts for the whole life of a Peer. A session has one fixed list of tensors, so
/// `Peer::reopen` replaces it by another, while the name, the totals and the run log go on.
class Peer::Sessions {
 public:
  /// Returns once the first session has started.
  Sessions(const std::vector<TensorView>& tensors, const Options& options);

  /// Any thread may call these four.
  std::shared_ptr<Session> current() const;
  const std::string& name() const { return name_; }
  const std::vector<std::string>& names() const { return names_; }
  Stats stats() const;

  /// As in Session, and they also write the run log.
  Outcome call(Request request);
  void report_loss(double loss);
  void end(const std::optional<std::string>& reason);

  /// Closes the session, and starts the next one at that step. All of `members` must do the same.
  void replace(const std::vector<TensorView>& tensors, const std::vector<std::string>& members,
               std::uint64_t step);

  /// Whether an exception that was thrown after construction is unwinding the stack.
  bool is_unwinding() const { return std::uncaught_exceptions() > exceptions_at_start_; }

 private:
  const int exceptions_at_start_ = std::uncaught_exceptions();
  Options options_;
  ProgramLog log_;
  std::string name_;
  std::vector<std::string> names_;

  mutable std::mutex mutex_;
  std::shared_ptr<Session> current_;
  Stats earlier_;  // The totals of the sessions before it.
};

}  // namespace rumor
