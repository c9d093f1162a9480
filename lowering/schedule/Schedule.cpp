#include "lowering/schedule/Schedule.h"

#include "lowering/target/Gpu.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace octile::lowering {

static constexpr StringLiteral kAttribute = "schedule";

static constexpr std::pair<StringLiteral, Field> kFields[] = {
    {"swap", &Schedule::swap},
    {"rows", &Schedule::rows},
    {"columns", &Schedule::columns},
    {"occupancy", &Schedule::occupancy},
    {"warps", &Schedule::warps},
    {"waves", &Schedule::waves},
    {"consumers", &Schedule::consumers},
    {"chunk", &Schedule::chunk},
    {"stages", &Schedule::stages},
    {"promote", &Schedule::promote},
    {"partials", &Schedule::partials},
    {"unroll", &Schedule::unroll},
    {"cluster", &Schedule::cluster},
    {"cluster_axis", &Schedule::clusterAxis},
    {"split", &Schedule::split},
    {"stream", &Schedule::stream},
    {"order", &Schedule::order},
    {"order_axis", &Schedule::orderAxis},
    {"loaders", &Schedule::loaders},
    {"prefetch", &Schedule::prefetch},
    {"async", &Schedule::async},
    {"staged", &Schedule::staged},
    {"overlap", &Schedule::overlap},
    {"spread", &Schedule::spread},
    {"skip", &Schedule::skip},
    {"preload", &Schedule::preload},
    {"fuse", &Schedule::fuse},
    {"staging_bytes", &Schedule::stagingBytes},
    {"consumer_registers", &Schedule::consumerRegisters},
    {"producer_registers", &Schedule::producerRegisters},
    {"dependent", &Schedule::dependent},
    {"sms", &Schedule::sms},
    {"long_axis", &Schedule::longAxis},
    {"threads", &Schedule::threads},
    {"shared_bytes", &Schedule::sharedBytes}};

int64_t Schedule::mapExtent(unsigned axis) const {
  if (consumers == 0)
    return extent(axis);
  return axis == 0 ? consumers * gpu::kMmaRows : chunk;
}

bool Schedule::promotesWithinStep() const { return promote != kNever && promote < gpu::kStep; }

int64_t Schedule::computeWarps() const {
  return consumers == 0 ? warps : consumers * gpu::kGroupWarps;
}

Schedule Schedule::of(Operation *op) {
  Operation *launch = isa<alg::LaunchOp>(op) ? op : op->getParentOfType<alg::LaunchOp>();
  Schedule schedule = {.target = &Target::of(launch)};
  if (auto fields = launch->getAttrOfType<DictionaryAttr>(kAttribute))
    for (auto [name, field] : kFields)
      if (auto value = fields.getAs<IntegerAttr>(name))
        schedule.*field = value.getInt();
  return schedule;
}

void Schedule::attachTo(alg::LaunchOp launch) const {
  mlir::Builder builder(launch);
  NamedAttrList fields;
  for (auto [name, field] : kFields)
    if (this->*field != Schedule().*field)
      fields.set(name, builder.getI64IntegerAttr(this->*field));
  launch->setAttr(kAttribute, builder.getDictionaryAttr(fields));
}

} // namespace octile::lowering
