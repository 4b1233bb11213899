/* The folder where StarPU keeps what it has measured of the machine.
 *
 * StarPU aborts if it cannot write there, or if it reads a file that another process is writing or
 * was killed while writing. So a process holds the folder, alone, while StarPU starts. */
#ifndef WEFT_SCHED_CALIBRATION_H
#define WEFT_SCHED_CALIBRATION_H

#include "base/error.h"

/* StarPU cuts a longer path short. */
enum { CALIBRATION_PATH_LIMIT = 256 };

typedef struct calibration {
    char folder[CALIBRATION_PATH_LIMIT];
    char empty_folder[CALIBRATION_PATH_LIMIT];
    char history_file[CALIBRATION_PATH_LIMIT];
    bool suspect; /* the last holder did not finish */
    int lock;
} calibration;

/* Waits for its turn at $STARPU_PERF_MODEL_DIR if that is set. Otherwise it takes the first that it
 * can write under $STARPU_HOME, the user's cache folder and the temporary folder.
 * `opencl_count` is the number of OpenCL devices that StarPU will see. */
weft_error *calibration_hold(calibration *calibration, int opencl_count);
void calibration_release(calibration *calibration);

#endif
