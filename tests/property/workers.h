/* Keeps StarPU running for tests with many trials: starting it takes far longer than a trial. */
#pragma once

/* Keeps four workers until the program ends. */
void keep_workers(void);
