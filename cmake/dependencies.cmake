# What the build needs besides a C compiler. All that is missing is named at once, since someone
# who runs pip sees nothing of the project but this message.
find_program(PROTOC_C protoc-c)
# Linked statically, so that the library needs only the C library where it runs.
find_library(PROTOBUF_C NAMES libprotobuf-c.a protobuf-c)
find_path(PROTOBUF_C_INCLUDE protobuf-c/protobuf-c.h)
find_path(XXHASH_INCLUDE xxhash.h)
# Homebrew has no stb, so there scripts/setup.sh fetches it.
find_path(STB_INCLUDE stb_image.h PATHS $ENV{TOMBAC_DEV}/include PATH_SUFFIXES stb)
# For the command alone, which reads labels in JSON and arrays in zip archives. Static too.
find_library(JANSSON NAMES libjansson.a jansson)
find_path(JANSSON_INCLUDE jansson.h)
find_library(MINIZIP NAMES libminizip.a minizip)
find_path(MINIZIP_INCLUDE minizip/unzip.h)
find_library(ZLIB NAMES libz.a z)
# For the text library, and so for the command and the Python package. Static too.
find_library(PCRE2 NAMES libpcre2-8.a pcre2-8)
find_path(PCRE2_INCLUDE pcre2.h)
find_library(UTF8PROC NAMES libutf8proc.a utf8proc)
find_path(UTF8PROC_INCLUDE utf8proc.h)

function(require found what package)
    if(NOT found)
        set(missing "${missing}\n  ${what}" PARENT_SCOPE)
        set(packages ${packages} ${package} PARENT_SCOPE)
    endif()
endfunction()

require(${PROTOC_C} "the program protoc-c" protobuf-c-compiler)
require(${PROTOBUF_C} "the library protobuf-c" libprotobuf-c-dev)
require(${PROTOBUF_C_INCLUDE} protobuf-c/protobuf-c.h libprotobuf-c-dev)
require(${XXHASH_INCLUDE} xxhash.h libxxhash-dev)
require(${STB_INCLUDE} stb_image.h libstb-dev)
require(${JANSSON} "the library jansson" libjansson-dev)
require(${JANSSON_INCLUDE} jansson.h libjansson-dev)
require(${MINIZIP} "the library minizip" libminizip-dev)
require(${MINIZIP_INCLUDE} minizip/unzip.h libminizip-dev)
require(${ZLIB} "the library zlib" zlib1g-dev)
require(${PCRE2} "the library pcre2-8" libpcre2-dev)
require(${PCRE2_INCLUDE} pcre2.h libpcre2-dev)
require(${UTF8PROC} "the library utf8proc" libutf8proc-dev)
require(${UTF8PROC_INCLUDE} utf8proc.h libutf8proc-dev)
if(TOMBAC_PYTHON)
    if(NOT TARGET Python::Module) # a cross-build brings its own
        set(python_headers Development.Module)
    endif()
    find_package(Python 3.10 COMPONENTS Interpreter ${python_headers})
    require("${Python_FOUND}" "Python 3.10 or later, with its headers" python3-dev)
endif()

if(packages)
    list(REMOVE_DUPLICATES packages)
    list(JOIN packages " " packages)
    message(FATAL_ERROR "Building tombac needs what was not found:${missing}\n"
        "On Debian or Ubuntu, run:\n  sudo apt-get install ${packages}\n"
        "On a Mac, run `make setup`. "
        "Elsewhere, install their like, and put its prefix in CMAKE_PREFIX_PATH if need be.")
endif()
