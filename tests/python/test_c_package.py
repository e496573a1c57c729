"""The C library as `cmake --install` leaves it, used from outside the checkout."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_files import write_model
from processes import output_of

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.glob("**/libtombac.a")).parent


@pytest.mark.parametrize(("library", "least"), [("libtombac.so", 100), ("libtombac_text.so", 5)])
def test_only_the_public_api_is_exported(prefix, libraries, library, least):
    paths = (prefix / "include/tombac").iterdir()
    headers = "".join(p.read_text() for p in paths if (p.stem == "text") == ("text" in library))
    declared = set(re.findall(r"^TB_API [^(]*?(tb_\w+)\(", headers, re.M))
    symbols = output_of("nm", "-D", "--defined-only", "-j", libraries / library)
    assert len(declared) > least and set(symbols.split()) == declared


def test_the_static_library_keeps_to_its_prefixes(libraries):
    names = output_of("nm", "-g", "--defined-only", "-j", libraries / "libtombac.a").split()
    ours = re.compile(r"tbi?_|protobuf_c_|.*\.o:$")
    assert len(names) > 100 and [name for name in names if not ours.match(name)] == []


@pytest.mark.parametrize("file", ["libtombac.so", "tombac"])
def test_it_needs_only_the_c_library(prefix, libraries, file):
    path = prefix / "bin/tombac" if file == "tombac" else libraries / file
    needed = re.findall(r"NEEDED.*\[(lib\w+)", output_of("readelf", "-d", path))
    assert "libc" in needed and set(needed) <= {"libc", "libm", "libdl", "libpthread"}


def test_the_shared_library_is_versioned_and_small(libraries, tmp_path):
    assert "[libtombac.so.0]" in output_of("readelf", "-d", libraries / "libtombac.so")
    output_of("strip", "-o", tmp_path / "stripped", libraries / "libtombac.so.0")
    assert (tmp_path / "stripped").stat().st_size < 5_000_000


def test_the_examples_build_with_the_cmake_package(prefix, tmp_path):
    source, built = shutil.copytree(EXAMPLES, tmp_path / "source"), tmp_path / "built"
    output_of("cmake", "-S", source, "-B", built, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", built)
    assert output_of(built / "conv_relu") == "0 1 5 7\n"

    model = write_model(tmp_path / "m.onnx", "(float[N] x) => (float[N] y) { y = Mul(x, x) }")
    np.save(tmp_path / "x.npy", np.float32([1, -2, 3]))
    output_of(built / "run_onnx", model, tmp_path / "x.npy", tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [1, 4, 9]


CPP_PROGRAM = """
#include <iostream>
#include <tombac/tombac.h>

int main() {
    tb_model *model = nullptr;
    std::cout << (tb_load("absent.onnx", nullptr, &model) == TB_ERROR_FILE);
    std::cout << tb_dtype_size(TB_F64);
}
"""


CPP_PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(user LANGUAGES CXX)
find_package(tombac 0.1 REQUIRED)
foreach(library tombac static)
    add_executable(${library} main.cpp)
    target_link_libraries(${library} PRIVATE tombac::${library})
endforeach()
"""


def test_a_cpp_project_builds_with_the_cmake_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(CPP_PROJECT)
    (tmp_path / "main.cpp").write_text(CPP_PROGRAM)
    output_of("cmake", "-S", tmp_path, "-B", tmp_path / "built", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path / "built")
    for name, is_shared in ("tombac", True), ("static", False):
        assert output_of(tmp_path / "built" / name) == "18"
        assert ("libtombac" in output_of("readelf", "-d", tmp_path / "built" / name)) == is_shared


@pytest.mark.parametrize("linking", ["shared", "static"])
@pytest.mark.parametrize("compiler", ["cc", "c++"])
def test_programs_build_with_pkg_config(libraries, tmp_path, compiler, linking):
    query = ["pkg-config", "--cflags", "--libs", "tombac"] + ["--static"] * (linking == "static")
    flags = shlex.split(output_of(*query, PKG_CONFIG_PATH=str(libraries / "pkgconfig")))
    if linking == "static":
        flags[flags.index("-ltombac")] = "-l:libtombac.a"
    if compiler == "cc":
        source, standard = shutil.copy(EXAMPLES / "conv_relu.c", tmp_path), "-std=c11"
    else:
        source, standard = tmp_path / "main.cpp", "-std=c++11"
        source.write_text(CPP_PROGRAM)
    strict = [standard, "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    output_of(compiler, *strict, source, "-o", tmp_path / "program", *flags)
    where = {"LD_LIBRARY_PATH": str(libraries)} if linking == "shared" else {}
    assert output_of(tmp_path / "program", **where) == ("0 1 5 7\n" if compiler == "cc" else "18")


def test_the_tvm_plugin_needs_no_python_package_of_ours(libraries):
    script = f"""if True:
        import gc, numpy as np, tvm_ffi
        tvm_ffi.load_module("{libraries}/libtombac_tvm.so", keep_module_alive=False)["register"]()
        gc.collect()
        x = np.float32([[3]])
        tvm_ffi.get_global_func("tvm.contrib.tombac.matmul")(x, x, x, False, False)
        print(x.item(), "{libraries}/libtombac.so.0" in open("/proc/self/maps").read())
    """
    assert output_of(sys.executable, "-c", script) == "9.0 True\n"


def test_a_build_names_all_that_it_misses(tmp_path):
    nowhere = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY")]
    command = ["cmake", "-S", EXAMPLES.parent, "-B", tmp_path, f"-DCMAKE_FIND_ROOT_PATH={tmp_path}"]
    result = subprocess.run(command + nowhere, capture_output=True, text=True)
    assert result.returncode != 0
    packages = "libprotobuf-c-dev libxxhash-dev libstb-dev libjansson-dev libminizip-dev zlib1g-dev"
    assert f"apt-get install {packages} libpcre2-dev libutf8proc-dev\n" in result.stderr
