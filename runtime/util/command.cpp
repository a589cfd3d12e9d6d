#include "runtime/util/command.h"

#include <rumor/error.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "core/util/text.h"

namespace rumor {
namespace {

std::atomic<int> first_stop_signal = 0;

void on_deadline(int /*signal*/) { _exit(128 + first_stop_signal); }

void on_stop(int signal) {
  int none = 0;
  if (!first_stop_signal.compare_exchange_strong(none, signal)) return;
  std::signal(SIGALRM, on_deadline);
  // The peer has 25 s to write its checkpoint after SIGTERM, whose sender usually allows 30 s. It
  // has 1.8 s after the other signals, because a person is waiting.
  const itimerval deadline = {.it_value = signal == SIGTERM ? timeval{25, 0} : timeval{1, 800'000}};
  setitimer(ITIMER_REAL, &deadline, nullptr);
}

}  // namespace

void catch_stop_signals() {
  std::signal(SIGINT, on_stop);
  std::signal(SIGQUIT, on_stop);
  std::signal(SIGTERM, on_stop);
  // Under nohup, a hang-up must stay ignored.
  if (std::signal(SIGHUP, on_stop) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
}

int stop_signal() { return first_stop_signal; }

void tune_process_for_grpc() {
  // gRPC's notes on broken connections would bury the one line that names the cause.
  setenv("GRPC_VERBOSITY", "ERROR", 0);
  // Without these, a slow link wakes gRPC's threads for every few packets, which takes four times
  // the CPU. gRPC reads them only from the environment.
  setenv("GRPC_EXPERIMENTS", "tcp_rcv_lowat,tcp_frame_size_tuning", 0);
  // gRPC reads into memory from malloc. glibc keeps free memory up to twice the largest block that
  // the process has freed. Memory that it gives back must be faulted in again in the next round.
  void* volatile block = std::malloc(std::size_t{8} << 20);
  std::free(block);
}

int run_command(std::string_view program, const std::function<int()>& body) {
  tune_process_for_grpc();
  const auto report = [&](const std::exception& error, int status) {
    std::cerr << cat(program, ": error: ", error.what(), "\n");
    return status;
  };
  try {
    return body();
  } catch (const Interrupted&) {
    std::cerr << cat(program, ": interrupted\n");
    return 128 + stop_signal();
  } catch (const InvalidArgument& error) {
    return report(error, kExitBadInput);
  } catch (const PeerFailure& error) {
    return report(error, kExitPeerFailure);
  } catch (const std::exception& error) {
    return report(error, kExitFailed);
  }
}

}  // namespace rumor
