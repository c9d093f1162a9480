// What the generated declaration of any pass needs.

#pragma once

#include "lowering/dialects/pipe/Pipe.h"
#include "lowering/dialects/sm90/Sm90.h"

#include "mlir/Pass/Pass.h"
