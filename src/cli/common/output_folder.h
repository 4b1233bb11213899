/* The folder that receives a run's outputs. No tensor's name can lead out of it. A path that
 * names an archive, or a .npy or .pb file for a sole output, stands for that one file instead. */
#pragma once

#include "src/cli/common/bindings.h"

/* The extensions of the files that hold one output, ended by NULL. */
extern const char *const output_formats[];

/* One of those for a path that names such a file, and otherwise NULL. */
const char *folder_file_format(const char *folder);
bool folder_is_file(const char *folder);
/* Fails if the folder plainly cannot be written or made, so that no long run is wasted. */
status folder_check(const char *folder);
/* Makes the folder, saves all of the tensors or none, and lists the files on stdout. `format` is
 * "npy" or "pb"; a sequence or an empty optional is always a .pb file. */
status folder_save(const char *folder, const char *format, const weft_model *model,
                   const bindings *tensors);

/* The steps of folder_save, for files that are written another way */

/* The folder if it exists, or else the one in which it would be made. The caller frees the text. */
char *folder_nearest(const char *folder);
weft_error *folder_make(const char *folder);
/* Where a batch job keeps its state. The caller frees the text. */
char *folder_job_state(const char *folder);
/* Lists the tensors, each with its file's path as its name. Free that with folder_free_paths. */
weft_binding *folder_paths(const char *folder, const char *format, const bindings *tensors);
void folder_free_paths(weft_binding *files, size_t count);
/* Prints the list of files. */
void folder_list(const bindings *tensors, const weft_binding *files);
