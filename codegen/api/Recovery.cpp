// Keeps a fault in the compiler from ending the program that called it.

#include "codegen/api/Recovery.h"

#include "llvm/Support/CrashRecoveryContext.h"
#include "llvm/Support/ErrorHandling.h"

#include <mutex>

using llvm::CrashRecoveryContext;

namespace octile::codegen {
namespace {

thread_local std::string fatalReason;

void leaveOnFatalError(void *, const char *reason, bool) {
  fatalReason = reason;
  if (CrashRecoveryContext *context = CrashRecoveryContext::GetCurrent())
    context->HandleExit(1);
}

/// Holds the process-wide handlers for as long as any thread has one of these.
class Handlers {
public:
  Handlers() {
    std::scoped_lock guard(lock);
    if (holders++ == 0) {
      llvm::install_fatal_error_handler(leaveOnFatalError);
      llvm::install_bad_alloc_error_handler(leaveOnFatalError);
      CrashRecoveryContext::Enable();
    }
  }
  ~Handlers() {
    std::scoped_lock guard(lock);
    if (--holders == 0) {
      CrashRecoveryContext::Disable();
      llvm::remove_bad_alloc_error_handler();
      llvm::remove_fatal_error_handler();
    }
  }
  Handlers(const Handlers &) = delete;
  Handlers &operator=(const Handlers &) = delete;

private:
  static inline std::mutex lock;
  static inline unsigned holders = 0;
};

} // namespace

std::optional<std::string> runRecovering(llvm::function_ref<void()> work) {
  Handlers handlers;
  fatalReason.clear();
  std::optional<std::string> thrown;
  CrashRecoveryContext context;
  bool returned = context.RunSafely([&] {
    try {
      work();
    } catch (const std::exception &exception) {
      thrown = exception.what();
    }
  });
  if (returned)
    return thrown;
  // As in a shell, the code of a crash is its signal's number plus 128.
  return fatalReason.empty() ? "signal " + std::to_string(context.RetCode - 128) : fatalReason;
}

} // namespace octile::codegen
