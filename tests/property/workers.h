/* Starting StarPU takes far longer than a small test case does, so tests with many keep it up. */
#ifndef WEFT_TESTS_PROPERTY_WORKERS_H
#define WEFT_TESTS_PROPERTY_WORKERS_H

/* Keeps four workers until the program ends. */
void keep_workers(void);

#endif
