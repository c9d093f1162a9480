// The order of the passes that lower a kernel from the alg dialect to the sm90 dialect.

#pragma once

#include "dsl/alg/Alg.h"

#include "mlir/Pass/PassManager.h"

#include <string>
#include <vector>

namespace octile::lowering {

/// The levels of the IR, from the highest.
enum class Level : uint8_t { Alg, Tile, Pipe, Sm90 };

/// What steers the choice of a schedule, apart from the kernel itself.
struct Options {
  int64_t smCount = 132;
  /// Of global memory, in gigabytes a second.
  int64_t bandwidth = 3100;
  /// Gives a row of the output the same bits, however many rows there are.
  bool batchInvariant = false;
  /// Lets a launch start while the stream's previous kernel still runs.
  bool dependentLaunch = true;
};

/// Registers every dialect that the pipeline reads or makes.
void registerDialects(mlir::DialectRegistry &registry);

/// Registers each pass under its name, for octile-opt.
void registerPasses();

/// Adds the first passes on an alg kernel, which form its launches and need no schedule.
void addLaunchPasses(mlir::OpPassManager &kernel);

/// Adds the passes that take a module of alg kernels down to `level`.
void buildPipeline(mlir::OpPassManager &manager, Level level, const Options &options);

/// The complete schedule of a kernel at the tile level or below, in source syntax.
std::string printSchedule(alg::KernelOp kernel);

/// What that schedule costs, as comment lines: registers, shared memory, waves and the roofline.
std::string explainSchedule(alg::KernelOp kernel);

/// How many elements that schedule sums on the tensor cores between promotions; 0 for all of them.
int64_t promotionInterval(alg::KernelOp kernel);

/// Up to `limit` schedules for a kernel at the alg level, in source syntax. They keep to its
/// directives, and come in the cost model's order, the default first.
std::vector<std::string> candidateSchedules(alg::KernelOp kernel, const Options &options,
                                            unsigned limit);

} // namespace octile::lowering
