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

/// The run cannot go on, because another peer is lost, has failed or does not match this one.
class PeerFailure : public Error {
 public:
  using Error::Error;
};

/// `Options::interrupted` ended a wait.
class Interrupted : public Error {
 public:
  using Error::Error;
};

}  // namespace rumor
