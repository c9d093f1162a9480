// The passes on the alg dialect, which form launches and choose their schedules.
//
// The examples are abridged: they leave out types, constants and the ops that do not change.

include "lowering/passes/KernelPass.td"

include "lowering/passes/alg/Routing.td"
include "lowering/passes/alg/Matmuls.td"
include "lowering/passes/alg/Launches.td"
include "lowering/passes/alg/Schedules.td"
