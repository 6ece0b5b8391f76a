// All that a translated kernel includes. No header of the system is among these, since those are slow to compile.
#pragma once

#include "abi.h"
#include "checks.h"
#include "floats.h"
#include "integers.h"
#include "marks.h"
#include "memory.h"
#include "warps.h"
