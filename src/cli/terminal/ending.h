/* SIGHUP, SIGINT and SIGTERM while outputs are being written: they end the process as ever, but
 * leave no temporary file behind. */
#pragma once

/* Until ending_defer, such a signal first removes this file or empty folder, if it exists. The
 * last that was named goes first. */
void ending_remove(const char *path);
/* Such a signal waits for ending_allow, unless it comes twice. */
void ending_defer(void);
void ending_allow(void);
