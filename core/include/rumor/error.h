#pragma once

#include <stdexcept>

namespace rumor {

/// The base of everything that Rumor throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A mistake in an argument, an option or a file.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// This peer cannot go on: the run could not start, or has fewer than `min_peers` left.
class PeerFailure : public Error {
 public:
  using Error::Error;
};

/// Someone has asked the run to stop, and this peer has reached the round where all do.
class Stopped : public Error {
 public:
  using Error::Error;
};

/// `Options::interrupted` ended a wait.
class Interrupted : public Error {
 public:
  using Error::Error;
};

}  // namespace rumor
