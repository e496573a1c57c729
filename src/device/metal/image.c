/* Images on Metal, which are MTLTexture arrays. */
#include "device/metal/metal.h"

/* Metal ends the process if it is asked for a texture past its limits. */
enum { MOST_PIXELS = 16384, MOST_SLICES = 2048 };

tb_status tbi_metal_create_image(tb_device *device, const tbi_image_form *form, void **image) {
    if (form->width > MOST_PIXELS || form->height > MOST_PIXELS || form->slices > MOST_SLICES)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "Metal allows %d by %d with %d slices", MOST_PIXELS,
                        MOST_PIXELS, MOST_SLICES);
    TBI_AUTORELEASE_POOL;
    tbi_id desc = tbi_ns_new("MTLTextureDescriptor");
    TBI_SEND(desc, setTextureType, TBI_MTLTextureType2DArray);
    TBI_SEND(desc, setPixelFormat,
             form->dtype == TB_F32 ? TBI_MTLPixelFormatRGBA32Float : TBI_MTLPixelFormatRGBA16Float);
    TBI_SEND(desc, setWidth, form->width);
    TBI_SEND(desc, setHeight, form->height);
    TBI_SEND(desc, setArrayLength, form->slices);
    TBI_SEND(desc, setUsage, TBI_MTLTextureUsageShaderRead | TBI_MTLTextureUsageShaderWrite);
    TBI_SEND(desc, setStorageMode, TBI_MTLStorageModeShared);
    *image = TBI_SEND(tbi_metal_gpu(device), newTextureWithDescriptor, desc);
    TBI_SEND(desc, release);
    return *image ? TB_OK : tbi_fail(TB_ERROR_MEMORY, "Metal cannot make the texture");
}

tb_status tbi_metal_describe_image(tb_device *device, void *image, tbi_image_form *form) {
    TBI_AUTORELEASE_POOL;
    if (!TBI_RESPONDS(image, textureType) || TBI_SEND(image, device) != tbi_metal_gpu(device) ||
        TBI_SEND(image, textureType) != TBI_MTLTextureType2DArray)
        return tbi_fail(TB_ERROR_ARGUMENT, "the object is not a 2D MTLTexture array of %s",
                        device->id);
    size_t format = TBI_SEND(image, pixelFormat);
    *form = (tbi_image_form){.dtype = format == TBI_MTLPixelFormatRGBA32Float   ? TB_F32
                                      : format == TBI_MTLPixelFormatRGBA16Float ? TB_F16
                                                                                : TB_DTYPE_NONE,
                             .width = TBI_SEND(image, width),
                             .height = TBI_SEND(image, height),
                             .slices = TBI_SEND(image, arrayLength)};
    return TB_OK;
}

static size_t pixel_bytes(const tbi_image_form *form) {
    return 4 * tb_dtype_size(form->dtype);
}

/* A slice is one flat picture, for which Metal wants no bytes an image. */
static void encode_copy(tbi_id encoder, const void *user) {
    const tbi_image_copy *c = user;
    const tbi_mtl_xyz origin = {0}, size = {c->form.width, c->form.height, 1};
    const size_t row = size.x * pixel_bytes(&c->form), plane = size.y * row;
    for (size_t slice = 0; slice < c->form.slices; slice++) {
        size_t offset = c->memory.offset + slice * plane;
        if (c->to_image)
            TBI_SEND(encoder, copyBufferToTexture, c->memory.base, offset, row, 0, size, c->image,
                     slice, 0, origin);
        else
            TBI_SEND(encoder, copyTextureToBuffer, c->image, slice, 0, origin, size, c->memory.base,
                     offset, row, 0);
    }
}

tb_status tbi_metal_copy_image(tb_stream *stream, const tbi_image_copy *copy) {
    if (copy->memory.offset % pixel_bytes(&copy->form))
        return tbi_fail(TB_ERROR_ARGUMENT,
                        "on Metal, an image's tensor must start at a multiple of 4 elements");
    TBI_AUTORELEASE_POOL;
    return tbi_metal_blit(stream, encode_copy, copy);
}

void tbi_metal_free_image(void *image) {
    TBI_AUTORELEASE_POOL;
    TBI_SEND(image, release);
}
