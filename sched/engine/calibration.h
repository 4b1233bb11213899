/* The folder where StarPU keeps what it has measured of the machine.
 *
 * StarPU aborts if it cannot write there, or if it reads a file that is damaged or that another
 * process is writing. So a process holds the folder, alone, while StarPU starts, and then leaves a
 * digest of the files. Files that do not match it are removed, and StarPU measures again. */
#pragma once

#include "base/error.h"

/* StarPU cuts a longer path short. */
enum { CALIBRATION_PATH_LIMIT = 256 };

typedef struct calibration {
    char folder[CALIBRATION_PATH_LIMIT];
    char empty_folder[CALIBRATION_PATH_LIMIT];
    char perfmodel_file[CALIBRATION_PATH_LIMIT];
    char bus_files[CALIBRATION_PATH_LIMIT]; /* their path, up to the dot */
    int lock;                               /* -1 for a folder that is this start's alone */
} calibration;

/* Waits for its turn at $STARPU_PERF_MODEL_DIR if that is set. Otherwise, or if it has no locks, it
 * takes the first that it can write and lock under $STARPU_HOME, the user's cache folder and the
 * temporary folder. Where none has locks, it makes a folder that lasts until the release.
 * `opencl_count` is the number of OpenCL devices that StarPU will see. */
weft_error *calibration_hold(calibration *calibration, int opencl_count);
void calibration_release(calibration *calibration);
