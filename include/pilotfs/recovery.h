#include "pilotfs/core.h"
