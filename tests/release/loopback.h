// Real peers on threads of this process, connected over loopback.

#pragma once

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <rumor/options.h>
#include <sys/socket.h>
#include <unistd.h>

#include <barrier>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace release {

/// A topology file with the peers "a", "b", ... on free ports.
class Loopback {
 public:
  explicit Loopback(int size) : size_(size), finished_(size) {
    std::string folder = std::filesystem::temp_directory_path() / "rumor-release-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) throw std::runtime_error("cannot make " + folder);
    folder_ = folder;
    std::ofstream file(folder_ / "topology.yaml");
    file << "peers:\n";
    for (int rank = 0; rank < size; ++rank) {
      file << "  - {name: " << name(rank) << ", address: \"" << free_address() << "\"}\n";
    }
  }

  ~Loopback() {
    for (const int socket : sockets_) close(socket);
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  static std::string name(int rank) { return {static_cast<char>('a' + rank)}; }

  /// Reserves a port. A socket that is bound but does not listen still lets a peer listen there.
  std::string free_address() {
    const int held = sockets_.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    if (setsockopt(held, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(held, reinterpret_cast<sockaddr*>(&address), length) != 0 ||
        getsockname(held, reinterpret_cast<sockaddr*>(&address), &length) != 0) {
      throw std::runtime_error("cannot reserve a port");
    }
    return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  }

  /// Returns `options` with the topology, name and token for the peer of `rank`.
  rumor::Options options(int rank, rumor::Options options = {}) const {
    options.topology = folder_ / "topology.yaml";
    options.name = name(rank);
    options.token = "secret";
    // A busy machine must not make a peer look dead.
    if (options.failure_timeout == rumor::Options().failure_timeout) options.failure_timeout = 120;
    return options;
  }

  /// Calls `body(rank)` on one thread per peer. An exception fails the test.
  void run(const std::function<void(int)>& body) {
    std::vector<std::jthread> threads;
    threads.reserve(size_);
    for (int rank = 0; rank < size_; ++rank) {
      threads.emplace_back([&, rank] {
        try {
          body(rank);
        } catch (const std::exception& error) {
          ADD_FAILURE() << "peer " << name(rank) << " threw: " << error.what();
          finished_.arrive_and_drop();
        }
      });
    }
  }

  /// Waits for the other threads. A peer that left early would change how its neighbours mix.
  void wait_for_all() { finished_.arrive_and_wait(); }

 private:
  int size_;
  std::barrier<> finished_;
  std::filesystem::path folder_;
  std::vector<int> sockets_;
};

}  // namespace release
