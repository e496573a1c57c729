/* Limits that stand for memory follow what the process can have, so that a file which could not be
 * opened anyway is refused by name and at once, not when the memory has run out. */
#ifndef TOMBAC_FORMATS_ROOM_H
#define TOMBAC_FORMATS_ROOM_H

/* The GiB that the machine and the process's resource limits allow, from 1 to `most`. */
double tbi_room_gib(double most);

#endif
