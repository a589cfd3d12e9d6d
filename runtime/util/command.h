#pragma once

#include <functional>
#include <string_view>

// Shared parts of the commands rumor and rumord. The library itself calls none of this.
namespace rumor {

/// Exit statuses. A command that a signal stopped exits with 128 plus its number.
inline constexpr int kExitFailed = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitPeerFailure = 3;

/// From now on SIGINT, SIGQUIT, SIGTERM and SIGHUP only set `stop_signal()`. If the process is
/// still running 25 s after SIGTERM, or 1.8 s after one of the others, it exits.
void catch_stop_signals();
/// The signal that has asked this process to stop, or 0.
int stop_signal();

/// Sets gRPC's environment variables, unless the user has, and has malloc keep gRPC's read buffers.
/// Call it before any thread starts. Only a program may do this to its process, never the library.
void tune_process_for_grpc();

/// Calls `tune_process_for_grpc`, and runs `body`. An exception becomes the line "PROGRAM: error:
/// ..." and an exit status.
int run_command(std::string_view program, const std::function<int()>& body);

}  // namespace rumor
