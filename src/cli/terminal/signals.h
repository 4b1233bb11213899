/* What the command does on a signal. */
#pragma once

#include <stdbool.h>

/* While outputs are written, SIGHUP, SIGINT and SIGTERM end the process but leave no temporary
 * file. Until signals_defer they remove each file or empty folder named here, the latest first. */
void signals_remove_on_exit(const char *path);
/* Holds those signals back until signals_allow, unless one comes twice. */
void signals_defer(void);
void signals_allow(void);

/* For a long job: from here on SIGTERM, SIGUSR1, SIGHUP and SIGINT only ask it to stop. The job
 * looks between its steps, saves, and returns STATUS_STOPPED. A second SIGINT ends the process. */
void stop_listen(void);
bool stop_is_requested(void);
