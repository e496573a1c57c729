#include "picture.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stb_image.h>
#include <stb_image_resize.h>
#include <stdlib.h>
#include <string.h>

#include "exif.h"
#include "files.h"
#include "terminal.h"

static bool holds(const char *start, size_t size, size_t at, const char *mark) {
    return size >= at + strlen(mark) && memcmp(start + at, mark, strlen(mark)) == 0;
}

bool is_picture(const char *start, size_t size) {
    return holds(start, size, 0, "\xff\xd8\xff") || holds(start, size, 0, "\x89PNG");
}

const char *other_picture_format(const char *start, size_t size) {
    static const struct {
        size_t at;
        const char *mark, *name;
    } formats[] = {{8, "WEBP", "WebP"}, {4, "ftyp", "HEIC or AVIF"}, {0, "GIF8", "GIF"},
                   {0, "II*", "TIFF"},  {0, "MM", "TIFF"},           {0, "BM", "BMP"}};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (holds(start, size, formats[i].at, formats[i].mark))
            return formats[i].name;
    return NULL;
}

/* Rows of pixels, each of `channels` bytes. */
typedef struct picture {
    int height, width, channels;
    unsigned char *pixels;
} picture;

static picture blank(int height, int width, int channels) {
    return (picture){height, width, channels, allocate((size_t)height * width, (size_t)channels)};
}

static unsigned char *pixel(const picture *p, int y, int x) {
    return p->pixels + ((size_t)y * p->width + x) * p->channels;
}

static picture upright(const picture *stored, int orientation) {
    bool transposed = orientation >= 5;
    bool mirrored = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool flipped = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    picture p = transposed ? blank(stored->width, stored->height, stored->channels)
                           : blank(stored->height, stored->width, stored->channels);
    for (int y = 0; y < stored->height; y++)
        for (int x = 0; x < stored->width; x++) {
            int down = flipped ? stored->height - 1 - y : y;
            int across = mirrored ? stored->width - 1 - x : x;
            memcpy(transposed ? pixel(&p, across, down) : pixel(&p, down, across),
                   pixel(stored, y, x), (size_t)p.channels);
        }
    return p;
}

/* Grey becomes colour or the reverse, and transparency is dropped, as in Pillow's convert(). */
static picture decode(const char *path, int channels) {
    size_t size;
    unsigned char *file = (unsigned char *)read_file(path, INT_MAX, &size);
    picture stored = {.channels = channels};
    stored.pixels =
        stbi_load_from_memory(file, (int)size, &stored.width, &stored.height, NULL, channels);
    if (!stored.pixels) {
        const char *reason = stbi_failure_reason();
        fail("%s: the picture is cut off, damaged or of a rare kind (%s)", path,
             reason && *reason ? reason : "no reason given");
    }
    picture p = upright(&stored, exif_orientation(file, size));
    stbi_image_free(stored.pixels);
    free(file);
    return p;
}

/* Scales the shorter side to `side` with an antialiased bilinear filter, and keeps the centre. */
static picture resize_and_crop(const char *path, const picture *from, int side, int height,
                               int width) {
    int64_t shorter = from->height < from->width ? from->height : from->width;
    int64_t tall = (int64_t)side * from->height / shorter,
            wide = (int64_t)side * from->width / shorter;
    if (tall < height || wide < width)
        fail("%s: resized to %" PRId64 "x%" PRId64 ", it is smaller than the crop of %dx%d", path,
             tall, wide, height, width);
    picture to = blank(height, width, from->channels);
    if (!stbir_resize_subpixel(from->pixels, from->width, from->height, 0, to.pixels, width, height,
                               0, STBIR_TYPE_UINT8, to.channels, STBIR_ALPHA_CHANNEL_NONE, 0,
                               STBIR_EDGE_CLAMP, STBIR_EDGE_CLAMP, STBIR_FILTER_TRIANGLE,
                               STBIR_FILTER_TRIANGLE, STBIR_COLORSPACE_LINEAR, NULL,
                               (float)wide / (float)from->width, (float)tall / (float)from->height,
                               rintf((float)(wide - width) / 2), rintf((float)(tall - height) / 2)))
        fail("%s: out of host memory", path);
    return to;
}

/* Where a picture's axes lie in an input. */
typedef struct frame {
    shape shape;
    bool channels_last;
    int height, width, channels;
} frame;

static int side_of(const char *path, int64_t wanted, int asked) {
    enum { USUAL = 224, LARGEST = 32768 };
    if (wanted == 0 || wanted > LARGEST)
        fail("%s: a picture cannot have a side of %" PRId64, path, wanted);
    if (wanted > 0 && asked && asked != wanted)
        fail("%s: --crop asks for %d pixels where the input has %" PRId64, path, asked, wanted);
    return wanted > 0 ? (int)wanted : asked ? asked : USUAL;
}

static frame frame_for(const char *path, const tb_port *port, const shape *wanted,
                       const picture_options *o) {
    frame f = {.shape = wanted->rank < 0 ? (shape){4, {1, 3, -1, -1}} : *wanted};
    bool batched = f.shape.rank == 4;
    int64_t *dims = f.shape.dims + batched;
    bool first = dims[0] == 1 || dims[0] == 3;
    f.channels_last = !first && (dims[2] == 1 || dims[2] == 3);
    if ((f.shape.rank != 3 && !batched) || (!first && !f.channels_last && dims[0] >= 0))
        fail("%s: input '%s' does not take a picture, which has 1 or 3 channels before or after "
             "its height and width",
             path, port->name);
    if (batched && f.shape.dims[0] >= 0 && f.shape.dims[0] != 1)
        fail("%s: input '%s' takes %" PRId64 " pictures at once; give them as one .npy file", path,
             port->name, f.shape.dims[0]);
    if (batched)
        f.shape.dims[0] = 1;
    int64_t *channels = f.channels_last ? dims + 2 : dims,
            *sides = f.channels_last ? dims : dims + 1;
    *channels = f.channels = *channels == 1 ? 1 : 3;
    sides[0] = f.height = side_of(path, sides[0], o->crop_height);
    sides[1] = f.width = side_of(path, sides[1], o->crop_width);
    return f;
}

/* `usual` is ImageNet's figure for red, green, blue and grey. */
static float statistic(const float *given, int count, const float *usual, int channel, bool grey) {
    return count ? given[count == 1 ? 0 : channel] : usual[grey ? 3 : channel];
}

static tb_tensor *to_tensor(const picture *p, const frame *f, bool raw, const picture_options *o) {
    static const float means[] = {0.485F, 0.456F, 0.406F, 0.449F};
    static const float deviations[] = {0.229F, 0.224F, 0.225F, 0.226F};
    tb_tensor *tensor;
    check(tb_tensor_create(NULL, TB_F32, f->shape.rank, f->shape.dims, NULL, &tensor), NULL);
    float *values = tb_tensor_host_data(tensor);
    size_t count = (size_t)p->height * p->width, channels = (size_t)p->channels;
    for (int c = 0; c < p->channels; c++) {
        float mean = statistic(o->mean, o->mean_count, means, c, channels == 1);
        float deviation = statistic(o->std, o->std_count, deviations, c, channels == 1);
        size_t place = o->bgr ? channels - 1 - c : (size_t)c;
        for (size_t i = 0; i < count; i++) {
            float value = p->pixels[i * channels + c];
            values[f->channels_last ? i * channels + place : place * count + i] =
                raw ? value : (value / 255 - mean) / deviation;
        }
    }
    return tensor;
}

tb_tensor *load_picture(const char *path, const tb_port *port, const shape *wanted,
                        const picture_options *o) {
    frame f = frame_for(path, port, wanted, o);
    bool raw = port->dtype == TB_U8;
    if (!raw && port->dtype != TB_F16 && port->dtype != TB_BF16 && port->dtype != TB_F32 &&
        port->dtype != TB_F64)
        fail("%s: input '%s' is %s, and a picture gives floats or u8", path, port->name,
             tb_dtype_name(port->dtype));
    if (raw && (o->mean_count || o->std_count))
        fail("%s: input '%s' is u8, so --mean and --std cannot apply", path, port->name);
    if (f.channels == 1 && (o->mean_count > 1 || o->std_count > 1))
        fail("%s: input '%s' is grey, so --mean and --std take one number", path, port->name);

    picture whole = decode(path, f.channels);
    double longer = f.height > f.width ? f.height : f.width;
    int side = o->resize ? o->resize : (int)lround(longer * 256 / 224);
    picture centre = resize_and_crop(path, &whole, side, f.height, f.width);
    tb_tensor *floats = to_tensor(&centre, &f, raw, o);
    free(whole.pixels);
    free(centre.pixels);
    tb_tensor *tensor = host_copy(floats, port->dtype);
    tb_tensor_free(floats);
    return tensor;
}
