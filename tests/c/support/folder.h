/* A folder for the files that a test writes. */
#ifndef TOMBAC_TESTS_FOLDER_H
#define TOMBAC_TESTS_FOLDER_H

#include <stdbool.h>
#include <stddef.h>

/* Makes a new one the working folder. Leaving removes it with all that it holds. */
const char *enter_scratch_folder(void);
void leave_scratch_folder(void);
/* A limit of 1,000 bytes a file stands in for a full disk. */
void set_disk_full(bool full);
/* A copy for the caller to free, with a spare byte after it. */
char *bytes_of_file(const char *path, size_t *size);

#endif
