// The C API: checks pointers, reads structs of any release's size, and turns exceptions into
// statuses.

#include "octile/call.h"
#include "runtime/Call.h"

#include <algorithm>
#include <cstring>

using namespace octile::runtime;

struct octile_kernel : Kernel {
  using Kernel::Kernel;
};

struct octile_call : Call {
  using Call::Call;
};

static thread_local std::string lastError;

template <typename Body>
static octile_status guard(const Body &body) noexcept {
  try {
    body();
    return OCTILE_OK;
  } catch (const Error &error) {
    lastError = error.what();
    return error.status;
  } catch (const std::exception &error) {
    lastError = concat("internal error in Octile's runtime: ", error.what());
    return OCTILE_INTERNAL_ERROR;
  }
}

template <typename Pointee>
static Pointee *required(Pointee *pointer, const char *name) {
  if (!pointer)
    fail(OCTILE_INVALID_ARGUMENT, "'", name, "' is NULL");
  return pointer;
}

template <typename Element>
static std::span<Element> spanOf(Element *tensors, size_t count) {
  return {count > 0 ? required(tensors, "tensors") : tensors, count};
}

static octile_launch_options readOptions(const octile_launch_options *given) {
  octile_launch_options options = OCTILE_LAUNCH_OPTIONS_INIT;
  if (!given)
    return options;
  // Fields that a later release adds are zero unless they ask for something.
  const auto *bytes = reinterpret_cast<const char *>(given);
  if (given->struct_size < sizeof(options))
    fail(OCTILE_INVALID_ARGUMENT, "options.struct_size is ", given->struct_size,
         "; start from OCTILE_LAUNCH_OPTIONS_INIT");
  if ((given->flags & ~OCTILE_NO_DEPENDENT_LAUNCH) != 0 ||
      std::any_of(bytes + sizeof(options), bytes + given->struct_size, std::identity()))
    fail(OCTILE_INVALID_ARGUMENT, "the options need a later release of Octile's runtime");
  if (given->max_sms < 0)
    fail(OCTILE_INVALID_ARGUMENT, "options.max_sms is ", given->max_sms, "; expected 0 or more");
  return *given;
}

static int resolveDevice(int32_t device) { return device == -1 ? currentDevice() : device; }

const char *octile_last_error(void) { return lastError.c_str(); }

octile_status octile_kernel_create(const char *manifest, const char *ptx, const void *cubin,
                                   size_t cubin_bytes, octile_kernel **kernel) {
  return guard([&] {
    *required(kernel, "kernel") = nullptr;
    *kernel = new octile_kernel(
        {required(manifest, "manifest"), ptx ? ptx : "",
         cubin ? std::string(static_cast<const char *>(cubin), cubin_bytes) : std::string()});
  });
}

octile_status octile_kernel_create_lazy(const char *outline, const octile_variant_source *source,
                                        octile_kernel **kernel) {
  return guard([&] {
    std::shared_ptr<void> context(required(source, "source")->context,
                                  required(source->release, "source.release"));
    auto make = [context, make = required(source->make, "source.make")](size_t index) {
      const char *reason = "its source gave no reason";
      octile_kernel *variant = make(context.get(), index, &reason);
      if (!variant)
        fail(OCTILE_BAD_SPEC, reason);
      return std::shared_ptr<const Kernel>(variant);
    };
    *required(kernel, "kernel") = nullptr;
    *kernel = new octile_kernel(required(outline, "outline"), make);
  });
}

octile_status octile_kernel_load(const char *path, octile_kernel **kernel) {
  return guard([&] {
    *required(kernel, "kernel") = nullptr;
    *kernel = new octile_kernel(loadArtifact(required(path, "path")));
  });
}

octile_status octile_kernel_save(const octile_kernel *kernel, const char *path) {
  return guard([&] { saveArtifact(required(kernel, "kernel")->artifact, required(path, "path")); });
}

void octile_kernel_destroy(octile_kernel *kernel) { delete kernel; }

const char *octile_kernel_manifest(const octile_kernel *kernel) {
  return kernel ? kernel->artifact.manifest.c_str() : nullptr;
}

size_t octile_kernel_variant_count(const octile_kernel *kernel) {
  return kernel ? kernel->manifest.variants.size() : 0;
}

static const Kernel &resolve(const octile_kernel *kernel, const octile_tensor *tensors,
                             size_t count, const octile_launch_options *options) {
  return required(kernel, "kernel")->resolve(spanOf(tensors, count), readOptions(options).sizes);
}

octile_status octile_kernel_choose(const octile_kernel *kernel, const octile_tensor *tensors,
                                   size_t count, const octile_launch_options *options,
                                   size_t *variant, int64_t *sizes) {
  return guard([&] {
    const Manifest &manifest = required(kernel, "kernel")->manifest;
    Sizes found(manifest, spanOf(tensors, count), readOptions(options).sizes);
    if (variant)
      *variant = chooseVariant(manifest, found);
    if (sizes)
      std::ranges::copy(found.values(), sizes);
  });
}

octile_status octile_kernel_accepts(const octile_kernel *kernel, const octile_tensor *tensors,
                                    size_t count, const octile_launch_options *options,
                                    bool *accepted) {
  return guard([&] {
    const Manifest &manifest = resolve(kernel, tensors, count, options).manifest;
    Sizes checked(manifest, spanOf(tensors, count), readOptions(options).sizes);
    for (size_t i = 0; i < count; ++i)
      required(accepted, "accepted")[i] =
          tensors[i].rank != kUnknown && acceptsLayout(manifest.tensors[i], tensors[i]);
  });
}

octile_status octile_kernel_describe(const octile_kernel *kernel, octile_tensor *tensors,
                                     size_t count, const octile_launch_options *options) {
  return guard([&] {
    const Manifest &manifest = resolve(kernel, tensors, count, options).manifest;
    Sizes sizes(manifest, spanOf(tensors, count), readOptions(options).sizes);
    for (size_t i = 0; i < count; ++i) {
      if (tensors[i].rank != kUnknown)
        continue;
      // A transposed output is most likely a matmul's next operand, so it gets the pitch that TMA
      // needs.
      const Tensor &tensor = manifest.tensors[i];
      bool transposed = tensor.major + 1 < std::ssize(tensor.shape);
      void *data = tensors[i].data;
      tensors[i] = sizes.describe(tensor, transposed ? kTmaAlignment : 1);
      tensors[i].data = data;
    }
  });
}

octile_status octile_kernel_workspace(const octile_kernel *kernel, const octile_tensor *tensors,
                                      size_t count, const octile_launch_options *options,
                                      size_t *bytes) {
  return guard([&] {
    Plan plan(resolve(kernel, tensors, count, options).manifest, spanOf(tensors, count),
              readOptions(options).sizes);
    *required(bytes, "bytes") = plan.workspaceBytes();
  });
}

octile_status octile_kernel_launch(const octile_kernel *kernel, const octile_tensor *tensors,
                                   size_t count, const octile_launch_options *options) {
  return guard([&] {
    resolve(kernel, tensors, count, options).launch(spanOf(tensors, count), readOptions(options));
  });
}

octile_status octile_call_create(const octile_kernel *kernel, const octile_tensor *tensors,
                                 size_t count, const octile_launch_options *options,
                                 octile_call **call) {
  return guard([&] {
    *required(call, "call") = nullptr;
    *call = new octile_call(resolve(kernel, tensors, count, options), spanOf(tensors, count),
                            readOptions(options));
  });
}

octile_status octile_call_launch(const octile_call *call, void *const *addresses, void *workspace,
                                 size_t workspace_bytes, void *stream) {
  return guard([&] {
    required(call, "call")
        ->launch(required(addresses, "addresses"), workspace, workspace_bytes, stream);
  });
}

void octile_call_destroy(octile_call *call) { delete call; }

octile_status octile_kernel_prepare(const octile_kernel *kernel, int32_t device) {
  return guard([&] { required(kernel, "kernel")->prepare(resolveDevice(device)); });
}

size_t octile_tensor_bytes(const octile_tensor *tensor) {
  bool valid = tensor && tensor->rank >= 0 && tensor->rank <= OCTILE_MAX_RANK &&
               static_cast<size_t>(tensor->format) < kFormatNames.size();
  return valid ? storageBytes(*tensor) : 0;
}

octile_status octile_device_query(int32_t device, octile_device_info *info) {
  return guard([&] {
    size_t size = required(info, "info")->struct_size;
    if (size < offsetof(octile_device_info, target))
      fail(OCTILE_INVALID_ARGUMENT, "info.struct_size is ", info->struct_size, "; expected ",
           sizeof(*info));
    octile_device_info found = queryDevice(resolveDevice(device));
    found.struct_size = std::min(size, sizeof(found));
    std::memcpy(info, &found, found.struct_size);
  });
}
