// The order of the passes that lower a kernel from the alg dialect to the thread dialect.

#pragma once

#include "lowering/passes/alg/ResolveSchedule.h"

#include "mlir/Pass/PassManager.h"

namespace octile::lowering {

/// The levels of the IR, from the highest.
enum class Level : uint8_t { Alg, Tile, Pipe, Sm90 };

/// Registers every dialect that the pipeline reads or makes.
void registerDialects(mlir::DialectRegistry &registry);

/// Registers each pass under its name, for octile-opt.
void registerPasses();

/// Adds the passes that take a module of alg kernels down to `level`.
void buildPipeline(mlir::OpPassManager &manager, Level level, const Options &options);

} // namespace octile::lowering
