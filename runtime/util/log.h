#pragma once

#include <memory>
#include <string>

namespace spdlog {
class logger;
}

namespace rumor {

/// A peer's messages on stderr. `RUMOR_LOG` sets the least level: debug, info, warning or off.
/// Any thread may call it.
class Log {
 public:
  explicit Log(const std::string& peer);

  void debug(const std::string& text) const;
  void info(const std::string& text) const;
  void warn(const std::string& text) const;

 private:
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace rumor
