// The extension through which Python calls the compiler and the runtime. It uses only Python's
// stable ABI, and reads tensors through DLPack, so one build serves every Python and PyTorch.

#include "python/native/Binding.h"
#include "runtime/Targets.h"

using namespace octile;
using namespace octile::python;

static PyObject *exceptionFor(octile_status status) {
  if (status == OCTILE_WRONG_FORMAT)
    return PyExc_TypeError;
  return status == OCTILE_INVALID_ARGUMENT ? PyExc_ValueError : PyExc_RuntimeError;
}

NB_MODULE(_native, module) {
  // Kernels are meant to live as long as the process.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr &thrown, void *) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error &error) {
      PyErr_SetObject(exceptionFor(error.status), decode(error.what()).ptr());
    }
  });
  module.def("query_device", [](int index) {
    octile_device_info info = queryDevice(index);
    return std::tuple(std::string(info.name), info.sm_count, info.bandwidth,
                      std::string(info.target));
  });
  module.attr("TARGETS") = std::vector<std::string>(octile::runtime::kTargetNames.begin(),
                                                    octile::runtime::kTargetNames.end());
  bindTensors(module);
  bindKernel(module);
  bindLauncher(module);
  bindTable(module);
  bindTapes(module);
  bindCompiler(module);
}
