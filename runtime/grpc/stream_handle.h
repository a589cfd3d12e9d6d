#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "runtime/grpc/stream.h"

namespace rumor {

/// Receives a stream's events, as in Stream::Events.
class StreamUser {
 public:
  virtual ~StreamUser() = default;
  virtual void on_frame(Pieces frame) = 0;
  virtual void on_written() = 0;
  virtual void on_closed(const StreamEnd& end) = 0;
};

/// Owns a stream, which can pass from one user to another, even inside one of its events. It lives
/// on the event loop.
class StreamHandle {
 public:
  StreamHandle() = default;
  /// Starts the stream. `after_close` runs once it has closed, whoever holds it by then.
  StreamHandle(std::shared_ptr<Stream> stream, std::function<void()> after_close)
      : stream_(std::move(stream)), state_(std::make_shared<State>()) {
    stream_->start({.on_frame =
                        [state = state_](Pieces frame) {
                          if (state->user != nullptr) state->user->on_frame(frame);
                        },
                    .on_written =
                        [state = state_] {
                          state->is_writing = false;
                          if (state->user != nullptr) state->user->on_written();
                        },
                    .on_closed =
                        [state = state_, after = std::move(after_close)](const StreamEnd& end) {
                          if (state->user != nullptr) state->user->on_closed(end);
                          after();
                        }});
  }
  StreamHandle(StreamHandle&&) noexcept = default;
  StreamHandle& operator=(StreamHandle&& other) noexcept {
    drop();
    stream_ = std::move(other.stream_);
    state_ = std::move(other.state_);
    return *this;
  }
  ~StreamHandle() { drop(); }

  explicit operator bool() const { return stream_ != nullptr; }
  void send_events_to(StreamUser& user) { state_->user = &user; }
  /// Cancels the stream, if there is one. Its user gets no more events.
  void drop() {
    if (!stream_) return;
    state_->user = nullptr;
    std::exchange(stream_, nullptr)->cancel();
  }

  /// Whether there is a stream, and it has taken the last frame.
  bool can_write() const { return stream_ && !state_->is_writing; }
  void write(const Payload& frame) {
    state_->is_writing = true;
    stream_->write(frame);
  }
  std::optional<std::string> certified_name() const { return stream_->certified_name(); }

 private:
  struct State {
    StreamUser* user = nullptr;
    bool is_writing = false;
  };

  std::shared_ptr<Stream> stream_;
  std::shared_ptr<State> state_;
};

}  // namespace rumor
