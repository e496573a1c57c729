/* Decoding and resizing pictures, as Pillow does for torchvision. */
#ifndef TOMBAC_CLI_PIXELS_H
#define TOMBAC_CLI_PIXELS_H

/* Rows of pixels, each of `channels` bytes. Release `bytes` with free(). */
typedef struct pixels {
    int height, width, channels;
    unsigned char *bytes;
} pixels;

/* A JPEG or PNG file, turned upright. Grey becomes colour or the reverse; alpha is dropped. */
pixels decode_picture(const char *path, int channels);
/* Scales the shorter side to `side` with an antialiased bilinear filter, and keeps the centre. */
pixels resize_and_crop(const char *path, const pixels *from, int side, int height, int width);

#endif
