// The lowering records what it knows of each launch. Workspaces are counted here, from the
// manifest, since later passes add some.

#include "codegen/api/Explanation.h"

#include "lowering/analysis/Typical.h"
#include "lowering/schedule/report/Plan.h"
#include "lowering/target/Target.h"
#include "runtime/Layout.h"
#include "runtime/Plan.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;
using octile::runtime::Json;

namespace octile::codegen {
namespace {

Json toJson(Attribute attribute) {
  return TypeSwitch<Attribute, Json>(attribute)
      .Case([](BoolAttr truth) { return truth.getValue(); })
      .Case([](IntegerAttr number) { return number.getInt(); })
      .Case([](FloatAttr number) { return std::round(number.getValueAsDouble() * 100) / 100; })
      .Case([](StringAttr text) { return text.str(); })
      .Case([](ArrayAttr items) {
        Json list = Json::array();
        for (Attribute item : items)
          list.push_back(toJson(item));
        return list;
      })
      .Case([](DictionaryAttr fields) {
        Json object = Json::object();
        for (NamedAttribute field : fields)
          object[field.getName().str()] = toJson(field.getValue());
        return object;
      });
}

runtime::Sizes typicalSizes(alg::KernelOp kernel, const runtime::Manifest &manifest) {
  std::vector<int64_t> values;
  for (alg::SizeOp size : kernel.getOps<alg::SizeOp>())
    values.push_back(size.getFixed().value_or(lowering::typicalValue(size)));
  std::vector<octile_tensor> none(manifest.tensors.size(), kUndescribed);
  return {manifest, none, values.data()};
}

Json describe(alg::KernelOp kernel, const runtime::Variant &variant,
              const runtime::Manifest &manifest) {
  runtime::Sizes sizes = typicalSizes(kernel, manifest);
  Json plan = {{"format", "octile-plan"},
               {"version", 1},
               {"kernel", manifest.kernel},
               {"sizes", Json::object()}};
  for (auto [size, value] : llvm::zip_equal(manifest.sizes, sizes.values()))
    plan["sizes"][size.name] = value;
  plan["launches"] = variant.launches.size();
  int64_t bytes = 0;
  for (const runtime::Tensor &tensor : variant.workspace)
    bytes += runtime::workspaceBytesOf(sizes.describe(tensor, runtime::kTmaAlignment));
  plan["workspace_bytes"] = bytes;
  plan["schedule"] = variant.schedule;
  plan.update(toJson(lowering::recordedPlan(kernel)));
  return plan;
}

std::string countOf(const Json &count, StringRef noun, StringRef ending = "s") {
  return formatv("{0} {1}{2}", count.get<int64_t>(), noun, count == 1 ? "" : ending);
}

std::string explainWork(const Json &step) {
  std::vector<std::string> indices;
  for (const auto &[name, extent] : step["indices"].items())
    indices.push_back(formatv("{0} {1}", name, extent.get<int64_t>()));
  std::string text = indices.empty() ? "one point" : "over " + llvm::join(indices, ", ");
  if (step["matmuls"] != 0)
    text += formatv("; {0} of depth {1}", countOf(step["matmuls"], "matmul"),
                    step["depth"].get<int64_t>());
  if (step["reductions"] != 0)
    text += "; " + countOf(step["reductions"], "reduction");
  return text;
}

std::string explainStep(const Json &step, size_t number, size_t count, bool canStage) {
  auto names = [&](const char *field) {
    return llvm::join(step[field].get<std::vector<std::string>>(), ", ");
  };
  auto real = [&](const char *field) { return step[field].get<double>(); };
  std::string text =
      formatv("# launch {0} of {1}{2}: writes {3}{4}{5}\n", number, count,
              count > 1 && step["scheduled"] == true ? ", which the schedule describes" : "",
              names("writes"), step["reads"].empty() ? "" : " from ", names("reads"));
  text += "#   " + explainWork(step) + "\n";
  text += formatv("#   registers: about {0:F0} of {1:F0} in each thread of {2:F0} warps\n",
                  real("registers"), real("register_limit"), real("warps"));
  if (step["matmuls"] != 0)
    text += formatv("#   shared memory: {0:F0} of {1:F0} KiB, in {2:F0} stages of {3:F1} KiB{4}\n",
                    std::ceil(real("shared_bytes") / 1024), std::floor(real("shared_limit") / 1024),
                    real("stages"), real("stage_bytes") / 1024,
                    canStage ? "; the rest can stage outputs" : "");
  text += formatv("#   waves: {0:F2}, of {1:F0} tiles\n", real("waves"), real("tiles"));
  text +=
      formatv("#   roofline: {0:F1} us ({1:F1} of arithmetic, {2:F1} of memory); the model expects "
              "{3:F1} us\n",
              std::max(real("arithmetic_microseconds"), real("memory_microseconds")),
              real("arithmetic_microseconds"), real("memory_microseconds"), real("microseconds"));
  return text;
}

} // namespace

Json describePlan(ModuleOp module, const runtime::Manifest &manifest) {
  return describe(*module.getOps<alg::KernelOp>().begin(), manifest.variants.front(), manifest);
}

std::string explainPlan(ModuleOp module, const runtime::Manifest &manifest) {
  std::vector<std::string> variants;
  for (auto [kernel, variant] :
       llvm::zip_equal(module.getOps<alg::KernelOp>(), manifest.variants)) {
    Json plan = describe(kernel, variant, manifest);
    std::string &text = variants.emplace_back(variant.schedule);
    for (size_t number = 0; number < plan["steps"].size(); ++number)
      text += explainStep(plan["steps"][number], number + 1, plan["steps"].size(),
                          lowering::Target::of(kernel).hasTma);
    text += formatv("# total: {0}, {1:F1} us against the spec's roofline of {2:F1} us, {3:F1} MiB "
                    "of workspace\n",
                    countOf(plan["launches"], "launch", "es"), plan["microseconds"].get<double>(),
                    plan["roofline_microseconds"].get<double>(),
                    plan["workspace_bytes"].get<double>() / (1 << 20));
  }
  return llvm::join(variants, "\n");
}

} // namespace octile::codegen
