/* The code of stb's picture decoder and resizer, which come as headers. */
#ifndef __clang_analyzer__
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_FAILURE_USERMSG
#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#endif

#include <stb_image.h>
#include <stb_image_resize.h>
