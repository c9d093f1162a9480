// A kernel's plan, for programs as JSON and for people as comments under its schedule.

#pragma once

#include "runtime/Json.h"
#include "runtime/Manifest.h"

#include "mlir/IR/BuiltinOps.h"

namespace octile::codegen {

// `module` is at the sm90 level, and `manifest` is its own.

/// The plan of a kernel that has one variant.
runtime::Json describePlan(mlir::ModuleOp module, const runtime::Manifest &manifest);

/// The schedule and the plan of every variant.
std::string explainPlan(mlir::ModuleOp module, const runtime::Manifest &manifest);

} // namespace octile::codegen
