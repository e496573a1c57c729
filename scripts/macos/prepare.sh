#!/bin/bash
# Fills a folder with what cross-building for arm64 macOS needs: scripts/macos/prepare.sh PYTHON DIR
#
# The compiler is that of PYTHON's ziglang package. The headers are this system's, and the
# libraries are compiled from this system's source packages, so that they match them and protoc-c.
set -euo pipefail
zig=$("$1" -c 'import ziglang; print(ziglang.__path__[0])')/zig
prefix=$2
mkdir -p "$prefix"/{bin,include,lib}

tool() {
    printf '#!/bin/sh\nexec "%s" %s "$@"\n' "$zig" "$1${2:+ $2}" >"$prefix/bin/$1"
    chmod +x "$prefix/bin/$1"
}
tool cc "-target aarch64-macos.13.0 -g0"
tool c++ "-target aarch64-macos.13.0 -g0"
tool ar
tool ranlib

cp -rpL /usr/include/{protobuf-c,stb,xxhash.h,jansson*.h,minizip,zlib.h,zconf.h,cmocka*.h} \
    /usr/include/{pcre2,utf8proc}.h "$prefix/include"
# Python's stable ABI is the same wherever pointers and longs have 64 bits. Debian's pyconfig.h only
# picks the one of its architecture.
python=$("$1" -c 'import sysconfig; print(sysconfig.get_path("include"))')
cp -rpLT "$python" "$prefix/include/python"
cp -p "/usr/include/$(gcc -dumpmachine)/$(basename "$python")/pyconfig.h" "$prefix/include/python"
[[ -d $prefix/wheels ]] ||
    "$1" -m pip install -q --no-compile --no-deps --only-binary :all: --python-version 3.12 \
        --platform macosx_14_0_arm64 --target "$prefix/wheels" \
        -r "$(dirname "$0")/../requirements/macos-wheels.txt"
[[ -f $prefix/lib/libutf8proc.a ]] && exit

echo "setup: fetching the source packages of the libraries that tombac and its tests use" >&2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# Lists of its own leave the system's settings alone, and need no root.
mkdir -p lists/partial
apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) main' \
    "Release: $(. /etc/os-release && echo "$VERSION_CODENAME")" "Component: main" | sort -u >sources.list
apt=(apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=-
    -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update

# library NAME PACKAGE FILES [FLAG...]: compiles the files that a pattern names into libNAME.a.
# It first runs any commands in $prepare.
library() {
    mkdir "$work/$1"
    cd "$work/$1"
    "${apt[@]}" source --download-only "$2"
    tar -xf ./*.orig.tar.*[z2] --strip-components 1
    eval "${prepare:-}"
    for file in $3; do
        "$prefix/bin/cc" -O2 -w -fvisibility=hidden -I"$prefix/include" "${@:4}" -c "$file" \
            -o "$(basename "$file" .c).o"
    done
    "$prefix/bin/ar" rcs "$prefix/lib/lib$1.a" ./*.o
}
library protobuf-c libprotobuf-c-dev protobuf-c/protobuf-c.c
printf '#define HAVE_%s 1\n' STDINT_H UNISTD_H >"$work/jansson_private_config.h"
library jansson libjansson-dev 'src/*.c' -DHAVE_CONFIG_H -I"$work"
# This zlib would take macOS for one from before X, which had no fdopen.
library z zlib1g-dev 'adler32.c crc32.c inffast.c inflate.c inftrees.c zutil.c' -Dfdopen=fdopen
library minizip libminizip-dev 'ioapi.c unzip.c' -DUSE_FILE32API
library cmocka libcmocka-dev src/cmocka.c -Iinclude -DHAVE_{INTTYPES,SIGNAL,STRINGS}_H \
    -DHAVE_{SIGLONGJMP,STRSIGNAL,GCC_THREAD_LOCAL_STORAGE}
# This is how PCRE2's notes say to build it without its configure script.
prepare='for name in config.h pcre2.h; do cp src/$name.generic src/$name; done
    cp src/pcre2_chartables.c{.dist,}; rm src/pcre2_{dftables,fuzzsupport,jit_[mt]*,printint,ucptables}.c' \
    library pcre2-8 libpcre2-dev 'src/pcre2_*.c' -DHAVE_CONFIG_H -DPCRE2_CODE_UNIT_WIDTH=8 \
    -DSUPPORT_UNICODE -DPCRE2_STATIC
library utf8proc libutf8proc-dev utf8proc.c -DUTF8PROC_STATIC
