# A project of its own, for clang: each fuzz_*.c is one libFuzzer program. The layers from a file
# to a run are instrumented. The kernels would take clang many minutes that way, so they and the
# rest come from the ordinary build in TOMBAC_BUILD.
cmake_minimum_required(VERSION 3.20)
project(tombac_fuzz LANGUAGES C)
get_filename_component(root ../.. ABSOLUTE)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-gline-tables-only -fsanitize=address,undefined,fuzzer-no-link
    -fno-sanitize-recover=all)
include_directories(${root}/include ${root}/src ${TOMBAC_BUILD}/protobuf)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/src/base/*.c ${root}/src/formats/*.c
    ${root}/src/graph/*.c ${root}/src/passes/*.c ${root}/src/plan/*.c ${root}/src/gpu/*.c
    ${root}/src/runtime/*.c ${root}/src/cpu/anchors/*.c ${root}/text/*.c)
add_library(instrumented OBJECT ${sources} bounds.c)
foreach(function make_plan reference_fold onnx_spend onnx_spend_links onnx_scratch)
    add_link_options(LINKER:--wrap=tbi_${function})
endforeach()

file(GLOB programs CONFIGURE_DEPENDS fuzz_*.c)
foreach(program IN LISTS programs)
    get_filename_component(name ${program} NAME_WE)
    add_executable(${name} ${program})
    target_link_libraries(${name} PRIVATE instrumented ${TOMBAC_BUILD}/libtombac.a
        protobuf-c pcre2-8 utf8proc m)
    target_link_options(${name} PRIVATE -fsanitize=address,undefined,fuzzer)
endforeach()
target_sources(fuzz_onnx PRIVATE onnx_mutator.c)
include(onnx_folder.cmake)
