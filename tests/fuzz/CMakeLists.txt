# A project of its own, for clang: each fuzz_*.c is one libFuzzer program. The layers from a file
# to a plan are instrumented. The kernels would take clang many minutes that way, so they and the
# rest come from the ordinary build in TOMBAC_BUILD.
cmake_minimum_required(VERSION 3.20)
project(tombac_fuzz LANGUAGES C)
get_filename_component(root ../.. ABSOLUTE)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-gline-tables-only -fsanitize=address,undefined,fuzzer-no-link
    -fno-sanitize-recover=all)
include_directories(${root}/include ${root}/src ${TOMBAC_BUILD}/protobuf)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/src/base/*.c ${root}/src/formats/*.c
    ${root}/src/graph/*.c ${root}/src/passes/*.c)
add_library(instrumented OBJECT ${sources})

file(GLOB programs CONFIGURE_DEPENDS fuzz_*.c)
foreach(program IN LISTS programs)
    get_filename_component(name ${program} NAME_WE)
    add_executable(${name} ${program})
    target_link_libraries(${name} PRIVATE instrumented ${TOMBAC_BUILD}/libtombac.a protobuf-c m)
    target_link_options(${name} PRIVATE -fsanitize=address,undefined,fuzzer)
endforeach()
