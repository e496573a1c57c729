# Each test_*.c is one cmocka program; the files of support/ are shared by all.
find_library(CMOCKA cmocka REQUIRED)
find_path(CMOCKA_INCLUDE cmocka.h REQUIRED)
include_directories(SYSTEM ${CMOCKA_INCLUDE})

file(GLOB support CONFIGURE_DEPENDS support/*.c)
file(GLOB programs CONFIGURE_DEPENDS test_*.c)
if(APPLE)
    set(linux_only allocations cpu_threads "device_(cache|check|cuda|memory|opencl)" failures
        "host_[a-z]*" merges opencl_limits timeouts vendor_headers)
    list(JOIN linux_only "|" linux_only)
    message(NOTICE "Left out, since they need Linux or NVRTC: test_(${linux_only})")
    list(FILTER programs EXCLUDE REGEX "/test_(${linux_only})\\.c$")
    list(FILTER support EXCLUDE REGEX "/ledger\\.c$")
endif()

if(support)
    add_library(test_support STATIC ${support})
    target_include_directories(test_support PRIVATE . ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(test_support PUBLIC tombac_static)
endif()

foreach(program IN LISTS programs)
    get_filename_component(name ${program} NAME_WE)
    add_executable(${name} ${program})
    target_include_directories(${name} PRIVATE . ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(${name} PRIVATE $<TARGET_NAME_IF_EXISTS:test_support> tombac_static
        ${CMOCKA} m)
    add_test(NAME ${name} COMMAND ${name})
endforeach()

foreach(name damaged_files saved_models)
    target_compile_definitions(test_${name} PRIVATE TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
endforeach()

# Whatever the builder can make, a file must be able to hold.
foreach(name algorithms cached_attention moves products quantized recurrent windows)
    add_test(NAME test_${name}_saved COMMAND test_${name})
    set_tests_properties(test_${name}_saved PROPERTIES
        ENVIRONMENT "TOMBAC_TEST_SAVED=1;TOMBAC_TEST_DEVICES=cpu")
endforeach()
set_tests_properties(test_large test_large_layers PROPERTIES SKIP_RETURN_CODE 77)

# These leave cases out for time, most of them on devices that compile kernels. Each is a second
# test too, NAME_full, which runs them all with TOMBAC_TEST_FULL=1 and is reported as skipped without.
foreach(program IN LISTS programs)
    get_filename_component(name ${program} NAME_WE)
    file(STRINGS ${program} samples REGEX "case_run|run_with_step|quick_device|TOMBAC_TEST_FULL")
    if(samples)
        add_test(NAME ${name}_full COMMAND
            sh -c [[test "$TOMBAC_TEST_FULL" = 1 || exit 77; exec "$0"]] $<TARGET_FILE:${name}>)
        set_tests_properties(${name}_full PROPERTIES SKIP_RETURN_CODE 77)
        set_tests_properties(${name} PROPERTIES ENVIRONMENT TOMBAC_TEST_FULL=0)
    endif()
endforeach()
foreach(name algorithms bf16x6 cached_attention composites elementwise images known_cases moves open_sizes products
        quantized random_graphs recurrent reductions rewrites tensor_attention tensor_blocks tensor_bytes
        tensor_cores tensor_no_data tiles transposed_conv windows)
    set_tests_properties(test_${name} test_${name}_full PROPERTIES LABELS conformance)
endforeach()
set_tests_properties(test_gpu_kernels test_gpu_kernels_full PROPERTIES LABELS kernels)

if(APPLE)
    return()
endif()

target_compile_definitions(test_host_threads PRIVATE TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
add_custom_command(TARGET test_host_threads POST_BUILD
    COMMAND localedef -i tr_TR -f ISO-8859-9 ${CMAKE_CURRENT_BINARY_DIR}/tr_TR)
target_compile_definitions(test_host_threads PRIVATE TEST_LOCALES="${CMAKE_CURRENT_BINARY_DIR}")
target_link_options(test_opencl_limits PRIVATE LINKER:--export-dynamic-symbol=cl*)
target_link_options(test_timeouts PRIVATE LINKER:--wrap=clock_gettime)
add_dependencies(test_host_process tombac)
target_compile_definitions(test_host_process PRIVATE TEST_LIBRARY="$<TARGET_FILE:tombac>")
foreach(function malloc calloc realloc posix_memalign realpath free mmap munmap fsync
        pthread_create)
    target_link_options(test_allocations PRIVATE LINKER:--wrap=${function})
    target_link_options(test_failures PRIVATE LINKER:--wrap=${function})
endforeach()

# NVIDIA's headers come from the pip packages that `make test` installs, or from a toolkit.
file(GLOB pip_headers $ENV{TOMBAC_DEV}/venv/lib/python3*/site-packages/nvidia/cu*/include)
find_path(CUDA_HEADERS cudaTypedefs.h HINTS ${pip_headers} /usr/local/cuda/include)
if(CUDA_HEADERS)
    target_include_directories(test_vendor_headers SYSTEM PRIVATE ${CUDA_HEADERS})
endif()

add_test(NAME test_failures_pte COMMAND test_failures
    ${PROJECT_SOURCE_DIR}/tests/data/executorch/cnn.pte)
set_tests_properties(test_failures_pte PROPERTIES ENVIRONMENT TOMBAC_TEST_DEVICES=cpu)

# tests/simd/run.sh builds these itself; this target only tells clang-tidy how.
add_library(simd_checks OBJECT EXCLUDE_FROM_ALL ../simd/check.c ../simd/check_quantized.c
    ../simd/emulated_avx512.c ../simd/emulated_avx512_vnni.c)
target_include_directories(simd_checks PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(simd_checks PRIVATE -Wno-psabi)
