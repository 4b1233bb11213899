/* The folder where StarPU keeps what it has measured of the machine.
 *
 * StarPU aborts if it cannot write there, or if it reads a file that is damaged or that another
 * process is writing. So a process locks the folder while StarPU starts, and then leaves a digest
 * of the files. Files that do not match the digest are removed, and StarPU measures again. */
#pragma once

#include "base/error.h"

/* StarPU cuts a longer path short. */
enum { CALIBRATION_PATH_LIMIT = 256 };

typedef struct calibration {
    char folder[CALIBRATION_PATH_LIMIT];
    char empty_folder[CALIBRATION_PATH_LIMIT];
    char perfmodel_file[CALIBRATION_PATH_LIMIT];
    char bus_files[CALIBRATION_PATH_LIMIT]; /* their common path, without the suffix */
    int lock;                               /* a descriptor; -1 for a temporary folder */
} calibration;

/* Chooses a folder, and waits for its lock. The folder is $STARPU_PERF_MODEL_DIR if that is set and
 * its file system has locks. Otherwise it is the first that can be written and locked under
 * $STARPU_HOME, the user's cache folder and the temporary folder. If none can be locked, a private
 * folder is made, which calibration_release removes. `opencl_count` is the number of OpenCL devices
 * that StarPU will see. */
weft_error *calibration_hold(calibration *calibration, int opencl_count);
void calibration_release(calibration *calibration);
