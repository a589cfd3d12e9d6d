#include "runtime/util/log.h"

#include <rumor/error.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "core/util/text.h"

namespace rumor {
namespace {

spdlog::level::level_enum least_level() {
  const std::string word = lowercase(environment_variable("RUMOR_LOG"));
  if (word.empty() || word == "info") return spdlog::level::info;
  if (word == "debug") return spdlog::level::debug;
  if (word == "warning") return spdlog::level::warn;
  if (word == "off") return spdlog::level::off;
  throw InvalidArgument(
      cat("RUMOR_LOG is ", quote(word), ". ", suggest(word, {"debug", "info", "warning", "off"})));
}

}  // namespace

Log::Log(const std::string& peer)
    : logger_(std::make_shared<spdlog::logger>(peer,
                                               std::make_shared<spdlog::sinks::stderr_sink_mt>())) {
  logger_->set_pattern("rumor[%n] %l: %v");
  logger_->set_level(least_level());
}

void Log::debug(const std::string& text) const { logger_->log(spdlog::level::debug, text); }
void Log::info(const std::string& text) const { logger_->log(spdlog::level::info, text); }
void Log::warn(const std::string& text) const { logger_->log(spdlog::level::warn, text); }

}  // namespace rumor
