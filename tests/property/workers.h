/* Starting StarPU takes far longer than a small test case does, so tests with many keep it up. */
#pragma once

/* Keeps four workers until the program ends. */
void keep_workers(void);
