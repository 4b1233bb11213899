/* Temporary names for drafts, and the removal of the drafts that dead processes left behind. A name
 * tells which process on which machine made it. */
#pragma once

enum { DRAFT_NAME_SIZE = 64 };

/* Writes ".weft-PID-SERIAL-MACHINE.tmp", with a new serial number in each call. */
void draft_name(char name[DRAFT_NAME_SIZE]);
/* Removes the drafts in a folder that no process can still be writing. A draft may be a file or a
 * folder of files. A process that saves many files in one folder searches it only once. */
void leftovers_remove(const char *folder);
