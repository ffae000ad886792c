// Takes the place of minimal_logging_default.cc: the library's messages go to a callback.
#include <atomic>
#include <cstdarg>
#include <cstdio>

#include "tensorflow/lite/minimal_logging.h"

using Logger = void (*)(int severity, const char* message);
static std::atomic<Logger> logger{nullptr};

extern "C" void TfLiteGpuDelegateSetLogger(Logger callback) { logger = callback; }

namespace tflite::logging_internal {

LogSeverity MinimalLogger::minimum_log_severity_ = TFLITE_LOG_INFO;

void MinimalLogger::LogFormatted(LogSeverity severity, const char* format, va_list args) {
  if (severity < minimum_log_severity_) return;
  char message[2048];
  vsnprintf(message, sizeof message, format, args);
  if (Logger callback = logger) {
    callback(severity, message);
  } else {
    fprintf(stderr, "%s: %s\n", GetSeverityName(severity), message);
  }
}

}  // namespace tflite::logging_internal
