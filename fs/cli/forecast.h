/* Prints what `pilotfs simulate` found, for people or for programs. */
#ifndef FS_CMD_FORECAST_H
#define FS_CMD_FORECAST_H

#include "pilotfs/virtual.h"

void forecast_print(const struct forecast *forecast);
void forecast_print_json(const struct forecast *forecast);

#endif
