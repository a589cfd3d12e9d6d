#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>

#include "tests/support/fleet.h"
#include "tests/support/sim_network.h"

namespace rumor::test {

struct Broken : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The error of a peer that the test makes fail.
struct InjectedFailure : Error {
  InjectedFailure() : Error("it was made to fail.") {}
};

/// A seeded run and its users, with the promises that must hold at every moment.
/// Any method throws Broken when one does not.
class World {
 public:
  static constexpr double kTimeout = 1;
  static constexpr float kForeign = 1e6F;
  /// Each step takes a sample of this.
  static constexpr DataSet kData = {500};

  explicit World(std::uint64_t seed);

  const std::string& setup() const { return setup_; }
  const Options& options() const { return options_; }
  bool reduces() const { return options_.algorithm == "allreduce"; }
  bool is_pairwise() const { return options_.algorithm == "pairwise"; }
  bool is_own_pace() const { return options_.pace == "own"; }
  SimNetwork& network() { return *network_; }
  Random& random() { return random_; }
  std::size_t hosts() const { return users_.size(); }
  std::uint64_t calls() const { return calls_; }
  const Node& node(std::size_t host) { return network_->engine(host).node(); }
  Weights& weights(std::size_t host) { return users_[host].weights; }

  /// The hosts whose peers run and have not left.
  std::vector<std::size_t> living();
  bool has_weights(std::size_t host);
  bool is_idle(std::size_t host);
  bool is_finishing(std::size_t host) const;
  std::string describe(std::size_t host);

  /// Starts a host's process again, with weights that must never reach the others.
  void restart(std::size_t host, float weight = kForeign);
  void add_newcomer(std::size_t contact, bool dial_only);
  /// From now on, peers have cause to find violations.
  void allow_violations() { tampered_ = true; }
  bool is_tampered() const { return tampered_; }

  void begin(std::size_t host, Request call);
  /// Under `allreduce`. Once it has its result, the user takes a step of SGD.
  void begin_reduce(std::size_t host);
  void begin_mean(std::size_t host);
  void begin_any(std::size_t host);
  void save(std::size_t host) { users_[host].checkpoint = network_->save(host); }
  /// Loads the host's last checkpoint.
  void restore(std::size_t host);
  /// Lets one moment pass.
  void advance();

 private:
  struct User {
    Weights weights;
    Weights gradient{weights};
    Member self{};
    std::optional<Request> call{};
    std::size_t nans = 0;
    std::vector<std::byte> checkpoint{};
  };

  void check_why_it_left(std::size_t host);
  void watch(std::size_t host);
  void check_outcome(std::size_t host, const Request& call, const Outcome& outcome);

  Random random_;
  Options options_;
  std::string setup_;
  std::deque<User> users_;
  std::unique_ptr<SimNetwork> network_;
  bool tampered_ = false;
  std::uint64_t calls_ = 0;
};

}  // namespace rumor::test
