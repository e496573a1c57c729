"""Holds the ctypes declarations to the headers."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

import tombac
from tombac import _api

INCLUDE = Path(__file__).parents[2] / "include"
HEADERS = "".join(path.read_text() for path in sorted(INCLUDE.glob("tombac/*.h")))
LETTERS = {"void": "-", "bool": "b", "int64_t": "q", "uint64_t": "u", "size_t": "z", "double": "d"}


def letter(declaration):
    if "*" in declaration:
        return "p"
    return LETTERS.get(declaration.split()[0], "i")


def test_signatures_match_the_headers():
    code = re.sub(r"/\*.*?\*/", "", HEADERS, flags=re.S)
    declared = {}
    for result, name, arguments in re.findall(r"\nTB_API ([^(;]*?)(tb_\w+)\((.*?)\);", code, re.S):
        arguments = re.sub(r"\)\(.*?\)", ")", arguments)  # a callback's own arguments
        letters = "".join(map(letter, arguments.split(","))).replace("-", "")
        declared[name] = f"{letter(result)} {letters}"
    ours = {name: re.sub("[sQ]", "p", letters) for name, letters in _api.SIGNATURES.items()}
    assert ours == {name: declared.get(name) for name in ours}
    for name in ours:
        assert callable(getattr(_api.lib, name))


def test_structs_match_the_headers(tmp_path):
    checks = ["#include <tombac/tombac.h>"]
    for struct in _api.Sized.__subclasses__():
        name = "tb" + re.sub("[A-Z]", lambda match: "_" + match[0].lower(), struct.__name__)
        checks.append(f'_Static_assert(sizeof({name}) == {ctypes.sizeof(struct)}, "{name}");')
        for field, _ in struct._fields_:
            offset = getattr(struct, field).offset
            checks.append(f'_Static_assert(offsetof({name}, {field}) == {offset}, "{field}");')
    source = tmp_path / "layout.c"
    source.write_text("\n".join(checks) + "\n")
    compiler = subprocess.run(["cc", "-fsyntax-only", f"-I{INCLUDE}", source], capture_output=True)
    assert compiler.returncode == 0, compiler.stderr.decode()


def test_version():
    assert f'#define TB_VERSION "{tombac.__version__}"' in HEADERS


def test_errors_are_also_pythons_own(tmp_path):
    with pytest.raises(OSError, match="absent.onnx") as caught:
        tombac.compile(tmp_path / "absent.onnx")
    assert isinstance(caught.value, tombac.Error)
    with pytest.raises(ValueError, match="'fp8'.*'fp16'"):
        tombac.compile(tombac.Graph(), precision="fp8")
    with pytest.raises(tombac.Error, match="abacus"):
        tombac.device("abacus")
