/* Signals that ask a long job to save its state and end. The job looks between its steps, saves,
 * and returns STATUS_STOPPED. */
#pragma once

#include <stdbool.h>

/* From here on SIGTERM, SIGUSR1 and SIGINT are only noted. A second SIGINT ends the process. */
void stop_listen(void);
bool stop_is_requested(void);
