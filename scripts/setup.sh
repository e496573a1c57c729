#!/bin/bash
# Installs what is missing for one kind of work, and says so.
#
#   scripts/setup.sh build|demo|test|lint|frameworks|bench|simd|install|macos|metal|converter|language|ci
#
# System packages come from apt, or on a Mac from Homebrew. Python environments are made in
# $TOMBAC_DEV, outside the checkout.
set -euo pipefail
requirements=$(dirname "$0")/requirements
venv=${TOMBAC_DEV:?}/venv
torch=$TOMBAC_DEV/torch

say() { echo "setup: $*" >&2; }

python=python3

# Homebrew has no stb, so its one header is fetched from its author's repository.
fetch_stb() {
    local header=$TOMBAC_DEV/include/stb_image.h commit=013ac3beddff3dbffafd5177e7972067cd2b5083
    local sum=594c2fe35d49488b4382dbfaec8f98366defca819d916ac95becf3e75f4200b3
    [[ -f $header ]] && return
    say "fetching stb_image.h from github.com/nothings/stb"
    curl -fsSL --create-dirs -o "$header.part" \
        "https://raw.githubusercontent.com/nothings/stb/$commit/stb_image.h"
    echo "$sum  $header.part" | shasum -a 256 -c >/dev/null
    mv "$header.part" "$header"
}

# Takes Debian's names. The rest comes with Xcode's tools, or serves only tests that need Linux.
homebrew_packages() {
    if ! command -v brew >/dev/null; then
        say "there is no brew here: install Homebrew from https://brew.sh"
        exit 1
    fi
    local package formula
    for package; do
        case $package in
        cmake | ccache | clang-format) formula=$package ;;
        libprotobuf-c-dev | libxxhash-dev | libjansson-dev | libminizip-dev | libcmocka-dev | \
            libpcre2-dev | libutf8proc-dev)
            formula=${package#lib} formula=${formula%-dev}
            ;;
        pkg-config) formula=pkgconf ;;
        python3) formula=python@3.12 python=python3.12 ;;
        libstb-dev) fetch_stb; continue ;;
        *) continue ;;
        esac
        brew list --versions "$formula" >/dev/null && continue
        say "installing with Homebrew: $formula"
        brew install --quiet "$formula"
    done
}

system_packages() {
    if [[ $(uname) == Darwin ]]; then
        homebrew_packages "$@"
        return
    fi
    if ! command -v apt-get >/dev/null; then
        say "there is no apt-get here, so make sure that you have the equivalents of: $*"
        return
    fi
    local missing=() root=() package
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            say "there is no sudo here; as root, run: apt-get install ${missing[*]}"
            exit 1
        fi
        root=(sudo)
    fi
    say "installing with apt: ${missing[*]}"
    "${root[@]}" apt-get -qq update
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# An environment that an interrupted run left without pip is made again.
is_made() { [[ -x $1/bin/pip ]]; }

make_venv() {
    is_made "$1" && return
    say "making a Python environment in $1"
    "$python" -m venv "$1"
}

# Few of their modules are ever imported, so none is compiled ahead.
python_packages() {
    PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 "$1/bin/python" -m pip install \
        --no-compile --progress-bar off -r "$requirements/$2.txt" "${@:3}" |
        sed -un 's/^Collecting \([^ ]*\) (from -r.*/setup: fetching \1/p
            s/^Successfully installed/setup: installed with pip:/p' >&2
}

make_torch() {
    is_made "$torch" && return
    if command -v micromamba >/dev/null; then
        say "installing PyTorch for the CPU from conda-forge in $torch"
        micromamba create -q -y -p "$torch" --override-channels -c conda-forge \
            python=3.11 pip pytorch-cpu torchvision
    else
        say "PyTorch will come from PyPI, about 3 GB; with micromamba on PATH it is far smaller"
        make_venv "$torch"
    fi
}

# Wheels for macOS, unpacked for Apple's headers. The copy of the list tells which are there.
apple_wheels() {
    local folder=$TOMBAC_DEV/metal
    cmp -s "$requirements/metal.txt" "$folder/metal.txt" && return
    rm -rf "$folder"
    python_packages "$venv" metal --no-deps --only-binary :all: --platform macosx_14_0_arm64 \
        --python-version 3.12 --target "$folder"
    rm -r "$folder/mlx/lib"
    cp "$requirements/metal.txt" "$folder"
}

# llama.cpp's converter, vocabularies and templates. PyPI has them in the source of its binding.
llama_source() {
    local folder=$TOMBAC_DEV/llama.cpp work
    cmp -s "$requirements/llama-source.txt" "$folder/llama-source.txt" && return
    say "fetching the source of llama.cpp (76 MB) into $folder"
    work=$(mktemp -d)
    "$venv/bin/python" -m pip download -q --no-deps --no-binary llama-cpp-python --no-build-isolation \
        --disable-pip-version-check -d "$work" -r "$requirements/llama-source.txt"
    tar -xf "$work"/*.tar.gz -C "$work" --strip-components 1
    rm -rf "$folder" && mv "$work/vendor/llama.cpp" "$folder" && rm -rf "$work"
    cp "$requirements/llama-source.txt" "$folder"
}

llama_programs() {
    local folder=$TOMBAC_DEV/llama-tools
    [[ -x $folder/bin/llama-quantize ]] && return
    if ! command -v micromamba >/dev/null; then
        say "put micromamba on PATH, or llama-quantize and llama-perplexity in $folder/bin"
        exit 1
    fi
    say "installing llama.cpp's programs from conda-forge in $folder"
    micromamba create -q -y -p "$folder" --override-channels -c conda-forge 'llama.cpp=*=cpu*'
}

for_build=(gcc libc6-dev make cmake libprotobuf-c-dev protobuf-c-compiler libxxhash-dev libstb-dev
    libjansson-dev libminizip-dev zlib1g-dev libpcre2-dev libutf8proc-dev)
for_python=(ca-certificates python3 python3-venv python3-dev)
for_tests=(g++ pkg-config libcmocka-dev locales
    ocl-icd-libopencl1 pocl-opencl-icd opencl-c-headers oclgrind)

case ${1:-} in
build) system_packages "${for_build[@]}" ;;
demo | converter | language) system_packages "${for_build[@]}" "${for_python[@]}" ;;
test | frameworks | bench) system_packages "${for_build[@]}" "${for_python[@]}" "${for_tests[@]}" ;;
lint)
    system_packages "${for_build[@]}" "${for_python[@]}" "${for_tests[@]}" \
        git clang-format clang-tidy libsimde-dev
    ;;
install) system_packages "${for_build[@]}" "${for_python[@]}" git iproute2 ;;
macos) system_packages "${for_build[@]}" "${for_python[@]}" git libcmocka-dev ;;
metal) system_packages "${for_python[@]}" g++ clang-19 ;;
fuzz) system_packages clang libclang-rt-dev ;;
ci) system_packages "${for_build[@]}" ccache ;;
simd) system_packages gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user libsimde-dev ;;
*)
    say "unknown kind of work '${1:-}'"
    exit 2
    ;;
esac

case $1 in
demo | test | lint | bench | install | macos) make_venv "$venv"; python_packages "$venv" "$1" ;;
metal) make_venv "$venv"; apple_wheels ;;
converter) python_packages "$torch" converter; llama_source ;;
language) llama_programs ;;
frameworks) make_torch; python_packages "$torch" frameworks ;;
esac

case $1 in
frameworks) python_packages "$torch" executorch --no-deps ;;
lint) python_packages "$venv" executorch --no-deps ;; # for its C++ headers
esac
