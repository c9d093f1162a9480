// The C API's bridge to the runtime: kernels that are ready to launch, or that compile lazily.

#include "codegen/api/Handles.h"

using namespace octile;
using codegen::Compilation;

octile_kernel *octile_compilation_kernel(octile_compilation *compilation) {
  return compilation->run([](Compilation &state) {
    const runtime::Artifact *code = state.code();
    octile_kernel *kernel = nullptr;
    if (code && octile_kernel_create(code->manifest.c_str(), code->ptx.c_str(), code->cubin.data(),
                                     code->cubin.size(), &kernel) != OCTILE_OK)
      state.error() << octile_last_error();
    return kernel;
  });
}

namespace {

/// What a lazy kernel makes its variants from.
struct Recipes {
  static octile_kernel *make(void *context, size_t variant, const char **reason) {
    const auto &recipes = *static_cast<Recipes *>(context);
    octile_compilation compilation(recipes.jobs[variant]);
    octile_kernel *kernel = octile_compilation_kernel(&compilation);
    static thread_local std::string diagnostics;
    diagnostics = compilation.diagnostics;
    *reason = diagnostics.c_str();
    if (kernel && recipes.warn && !diagnostics.empty())
      recipes.warn(recipes.warnContext, diagnostics.c_str());
    return kernel;
  }

  static void release(void *context) { delete static_cast<Recipes *>(context); }

  octile_warn warn;
  void *warnContext;
  std::vector<codegen::Job> jobs = {};
};

} // namespace

octile_kernel *octile_compilation_lazy_kernel(octile_compilation *compilation, octile_warn warn,
                                              void *context) {
  return compilation->run([&](Compilation &state) -> octile_kernel * {
    if (!state.outline())
      return nullptr;
    auto recipes = std::make_unique<Recipes>(Recipes{warn, context});
    for (size_t index : llvm::seq(runtime::parseManifest(*state.outline()).variants.size()))
      recipes->jobs.push_back(*state.variant(index));
    octile_variant_source source = {recipes.release(), Recipes::make, Recipes::release};
    octile_kernel *kernel = nullptr;
    if (octile_kernel_create_lazy(state.outline()->c_str(), &source, &kernel) != OCTILE_OK)
      state.error() << octile_last_error();
    return kernel;
  });
}
