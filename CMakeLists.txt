cmake_minimum_required(VERSION 3.20)
file(STRINGS include/tombac/base.h version_line REGEX "#define TB_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(tombac VERSION ${version} LANGUAGES C)

option(TOMBAC_WERROR "Treat warnings as errors" OFF)
option(TOMBAC_TESTS "Build the C tests" OFF)
option(TOMBAC_PYTHON "Build the Python binding" OFF)
option(TOMBAC_TVM "Build the TVM plug-in" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
    -Wno-missing-field-initializers # tables leave their last fields zero
    $<$<BOOL:${TOMBAC_WERROR}>:-Werror>)
# Unlike GCC in C11 mode, Clang would fuse a * b + c, which rounds once where the ops round twice.
if(CMAKE_C_COMPILER_ID MATCHES Clang)
    add_compile_options(-ffp-contract=off)
endif()

find_package(Threads REQUIRED)
include(cmake/dependencies.cmake)

file(GLOB_RECURSE device_code CONFIGURE_DEPENDS src/gpu/*.cl src/gpu/*.cu src/gpu/*.cuh
    src/gpu/*.metal)
add_custom_command(OUTPUT embedded.c
    COMMAND ${CMAKE_COMMAND} -DDIRECTORY=${PROJECT_SOURCE_DIR}/src/gpu -DOUTPUT=embedded.c
        -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${device_code} cmake/embed.cmake
    VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
# The CPU's plain loops ask to be vectorised with OpenMP's pragma, which needs no library.
file(GLOB_RECURSE cpu_loops src/cpu/loop/*.c src/cpu/simd/*.c)
set_source_files_properties(${cpu_loops} PROPERTIES COMPILE_OPTIONS "-fopenmp-simd;-fno-math-errno")
# Planning and one-op calls copy many views and nodes, for which GCC's inline `rep movs` is slow
# to start. This tuning calls memcpy instead, on any x86-64, and is a flag that clang-tidy knows too.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    file(GLOB_RECURSE planning src/base/view.c src/formats/onnx/*.c src/gpu/*.c src/graph/*.c
        src/passes/*.c src/plan/*.c src/runtime/*.c)
    set_source_files_properties(${planning} PROPERTIES COMPILE_OPTIONS -mtune=znver2)
endif()
add_library(tombac_objects OBJECT ${sources} embedded.c)
target_include_directories(tombac_objects PUBLIC include PRIVATE src)
target_include_directories(tombac_objects SYSTEM PRIVATE ${XXHASH_INCLUDE})
include(cmake/protobuf.cmake)
add_protobuf_messages(tombac_objects)

add_library(tombac SHARED $<TARGET_OBJECTS:tombac_objects>)
add_library(tombac_static STATIC $<TARGET_OBJECTS:tombac_objects>)
set_target_properties(tombac PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
set_target_properties(tombac_static PROPERTIES OUTPUT_NAME tombac)
foreach(library tombac tombac_static)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
endforeach()
target_link_libraries(tombac PRIVATE ${PROTOBUF_C})
if(NOT APPLE)
    target_link_options(tombac PRIVATE LINKER:--exclude-libs,ALL)
endif()

add_subdirectory(text)
add_subdirectory(cli)
include(cmake/install.cmake)

if(TOMBAC_TESTS)
    enable_testing()
    add_subdirectory(examples)
    add_subdirectory(tests/c)
    if(CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
        add_subdirectory(tests/metal)
    endif()
    foreach(name calls cpu_peak new_shapes)
        add_executable(bench_${name} bench/${name}.c)
        target_link_libraries(bench_${name} PRIVATE tombac_static)
    endforeach()
    target_include_directories(bench_new_shapes PRIVATE src)
endif()

if(TOMBAC_PYTHON)
    add_subdirectory(python)
endif()

if(TOMBAC_TVM)
    add_subdirectory(integrations/tvm)
endif()
