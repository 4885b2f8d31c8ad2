#include "pilotfs/system.h"
