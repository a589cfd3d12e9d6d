#pragma once

#include <functional>
#include <map>

#include "tests/chaos/world.h"

namespace rumor::test {

/// Does harm to a World. It spares the last peer that has weights, and the last that listens.
class Faults {
 public:
  Faults(World& world, bool trace);

  /// Call at every moment: may strike, and undoes what is due.
  void advance();
  /// Ends a process before it has done anything, and starts it again later.
  void delay_start(std::size_t host);
  /// Closes a link of a peer that is still starting. Both ends live on.
  void reset_early_link();
  /// Undoes the cuts and freezes, and strikes no more. Some of the dead stay dead.
  void cease();
  bool is_pending() const { return !undoings_.empty(); }
  std::uint64_t count() const { return count_; }

 private:
  void inject_fault();
  void remove(std::size_t host);
  void freeze(std::size_t host);
  void cut(const std::vector<Edge>& edges);
  bool filter(std::size_t from, std::size_t to, Message& message);
  void tamper(Publication& publication);
  void later(std::function<void()> undo);
  void note(const std::string& what);

  World& world_;
  SimNetwork& network_;
  Random& random_;
  const bool trace_;
  const std::size_t moments_between_;
  const bool tampers_;
  bool ceased_ = false;
  std::multimap<double, std::function<void()>> undoings_;
  std::size_t frames_to_corrupt_ = 0;
  std::size_t rounds_to_tamper_ = 0;
  std::uint64_t count_ = 0;
};

}  // namespace rumor::test
