/* OpenCL's image objects, as a kernel of the caller's sees them. */
#include "device/opencl/opencl.h"
#include "support/launches.h"

enum { N = 2, SLICES = 3, H = 5, W = 7, COUNT = N * SLICES * H * W * 4 };

/* Arguments come as a cl_mem and an offset, so the image stands in for a buffer. */
static const char sampler[] =
    "kernel void sample(read_only image2d_array_t image, ulong unused, global float4 *out,\n"
    "                   ulong at) {\n"
    "    int4 p = (int4)(get_global_id(0), get_global_id(1), get_global_id(2), 0);\n"
    "    const sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE |\n"
    "                              CLK_FILTER_NEAREST;\n"
    "    out[(p.z * 5 + p.y) * 7 + p.x] = read_imagef(image, nearest, p);\n"
    "}\n";

DEVICE_TEST(a_kernel_samples_what_the_tensor_held, TEST_OPENCL) {
    tb_stream *stream;
    test_assert_ok(tb_stream_create(device, &stream));
    tbi_function *sample = test_compile_kernel(device, "sample", sampler);
    tb_tensor *expected = ramp(device, TB_F32, 8, 1, TB_DIMS(N, SLICES, H, W, 4));
    for (int half = 0; half < 2; half++) {
        tb_dtype dtype = half ? TB_F16 : TB_F32;
        tb_tensor *whole = ramp(device, dtype, 0, 1, TB_DIMS(COUNT + 8));
        tb_tensor *tensor = view_of(whole, TB_DIMS(N, SLICES, H, W, 4), NULL, 8);
        tb_tensor *seen = ramp(device, TB_F32, 0, 0, TB_DIMS(N, SLICES, H, W, 4));
        tb_tensor *back = ramp(device, dtype, 0, 0, TB_DIMS(N, SLICES, H, W, 4));
        void *image = NULL;
        test_assert_ok(tb_tensor_read_image(tensor, &image, stream));
        tbi_arg args[] = {{.kind = TBI_ARG_BUFFER, .address.base = image}, test_buffer_arg(seen)};
        tbi_launch launch = {sample, {.grid = {W, H, N * SLICES}}, 2, args};
        test_assert_ok(tbi_stream_launch(stream, &launch));
        test_assert_ok(tb_stream_synchronize(stream));
        assert_same_tensors(seen, expected);
        test_assert_ok(tb_tensor_write_image(back, image, NULL));
        assert_same_tensors(back, tensor);
        assert_int_equal(tbi_cl.clReleaseMemObject(image), 0);
        FREE_TENSORS(whole, tensor, seen, back);
    }
    tb_tensor_free(expected);
    tbi_function_release(sample);
    tb_stream_free(stream);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kernel_samples_what_the_tensor_held),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
