/* Exports each case's model, and its derivatives, and checks the file against the expected values.
 *
 * With WEFT_TEST_EXPORTS=DIR each file is kept there, with its inputs and weft's outputs, for
 * tests/python/test_export.py to give to other programs. */
#pragma once

/* The test of the case that test_name() names. */
void check_exports(void);
