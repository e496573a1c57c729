/* Cameras store pictures as the sensor lay, and note in EXIF which way is up. */
#ifndef TOMBAC_CLI_EXIF_H
#define TOMBAC_CLI_EXIF_H

#include <stddef.h>

/* The orientation of a JPEG or PNG file, from 1 (upright, or not noted) to 8. */
int exif_orientation(const unsigned char *file, size_t size);

#endif
