/* The names of drafts, which tell whose they are, and the removal of those whose process died. */
#pragma once

enum { DRAFT_NAME_SIZE = 64 };

/* ".weft-PID-SERIAL-MACHINE.tmp", another in each call. */
void draft_name(char name[DRAFT_NAME_SIZE]);
/* Removes the folder's drafts, files or folders of files, that no process can be writing. A process
 * that saves many files in one folder looks through it once. */
void leftovers_remove(const char *folder);
