// Opens the CUDA driver at run time.

#include "runtime/Driver.h"

#include "runtime/Error.h"

#include <dlfcn.h>

namespace octile::runtime::cuda {

static std::string describe(const Driver &functions, Result result) {
  const char *text = nullptr;
  if (functions.errorString(result, &text) != kSuccess || !text)
    text = "unknown error";
  return concat(text, " (CUDA error ", result, ")");
}

static Driver open() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail(OCTILE_NO_DEVICE, "no NVIDIA driver is installed (libcuda.so.1 was not found)");

  Driver functions{};
  auto resolve = [&]<typename Pointer>(Pointer &function, const char *symbol) {
    function = reinterpret_cast<Pointer>(dlsym(library, symbol));
    if (!function)
      fail(OCTILE_NO_DEVICE, "the NVIDIA driver is too old (it has no ", symbol,
           "), and Octile needs one for CUDA 12.8 or later");
  };
#define OCTILE_RESOLVE(member, symbol, ...) resolve(functions.member, #symbol);
  OCTILE_DRIVER_FUNCTIONS(OCTILE_RESOLVE)
#undef OCTILE_RESOLVE

  Result result = functions.init(0);
  if (result == kNoDevice)
    fail(OCTILE_NO_DEVICE, "the NVIDIA driver finds no GPU");
  if (result != kSuccess)
    fail(OCTILE_NO_DEVICE, "the NVIDIA driver could not start: ", describe(functions, result));
  return functions;
}

const Driver &driver() {
  static const Driver functions = open();
  return functions;
}

std::string describe(Result result) { return describe(driver(), result); }

void failCall(Result result, const char *action) {
  fail(OCTILE_DRIVER_ERROR, "could not ", action, ": ", describe(result));
}

} // namespace octile::runtime::cuda
