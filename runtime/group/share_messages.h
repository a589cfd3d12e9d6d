#pragma once

#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "core/buffer/bytes.h"
#include "runtime/util/descriptor.h"

// The messages between a group's first rank and the ShareServer of each rank. Both ends are the
// same build of Rumor in one job on one machine, so values travel as they lie in memory.
namespace rumor {

/// A request starts with one of these. Most stand for the method of Backend with that name.
enum class ShareRequest {
  kDescribe,      ///< Returns the share's tensors.
  kStart,         ///< Makes a back end for the tensors that were last described.
  kUseOwnStream,  ///< Turns that on or off.
  kIsDeviceBusy,
  kQueueRun,
  kQueueOffer,
  kExchange,
  kSettle,  ///< Returns the results of the passes that were queued since the last one.
  kDownloadStates,
  kUploadStates,
  kFindNonFinite,
  kCapture,
  kRollBack,
  kKeepReplicas,
  kReadLive,
  kReadMaster,
  kReadPublished,
  kWritePublished,
  kReadReplica,
  kWriteReplica,
  kCopyPublishedTo,
  kClearReplica,
  kReadTensor,
  kWriteTensor,
};

/// A reply starts with one of these. After an error, the error's message follows.
enum class ShareStatus { kDone, kOutOfMemory, kInvalidArgument, kError };

/// A list of fields, which the receiver must take in the order and with the types that they were
/// added in.
class ShareMessage {
 public:
  /// Returns nothing if the other end has gone.
  static std::optional<ShareMessage> receive(const Descriptor& socket);
  /// Returns false if the other end has gone.
  [[nodiscard]] bool send(const Descriptor& socket) const;

  /// Adds a field for each value, which must be plain data.
  template <typename... Values>
  ShareMessage& add(const Values&... values) {
    (add_array(std::span(&values, 1)), ...);
    return *this;
  }
  template <typename Range>
  ShareMessage& add_array(const Range& values) {
    static_assert(std::is_trivially_copyable_v<std::ranges::range_value_t<Range>>);
    return add_bytes(to_bytes(text_of(std::as_bytes(std::span(values)))));
  }
  /// This copies nothing.
  ShareMessage& add_bytes(Bytes bytes);
  ShareMessage& add_payload(const Payload& payload);

  template <typename T>
  T take() {
    return take_bytes().as<T>()[0];
  }
  template <typename T>
  std::vector<T> take_array() {
    const Bytes bytes = take_bytes();
    return {bytes.as<T>().begin(), bytes.as<T>().end()};
  }
  std::string take_text() { return std::string(text_of(take_bytes().as())); }
  Bytes take_bytes() { return std::move(fields_.at(taken_++)); }
  Payload take_payload();

 private:
  Payload fields_;
  std::size_t taken_ = 0;
};

}  // namespace rumor
