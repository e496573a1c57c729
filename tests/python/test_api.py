"""Holds the generated ctypes declarations to the headers."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

import tombac
from tombac import _api

INCLUDE = Path(__file__).parents[2] / "include"
HEADERS = "".join(path.read_text() for path in sorted(INCLUDE.glob("tombac/*.h")))


def test_every_function_is_declared():
    assert set(_api.SIGNATURES) == set(re.findall(r"\nTB_API [^(;]*?(tb_\w+)\(", HEADERS))
    for name in _api.SIGNATURES:
        assert callable(getattr(_api.lib, name))


def test_signatures():
    address, number = ctypes.c_void_p, ctypes.c_int
    expected = {
        "tb_version": (ctypes.c_char_p,),
        "tb_graph_label": (None, address, ctypes.c_char_p),
        "tb_float": (number, address, ctypes.c_double),
        "tb_value_shape": (ctypes.POINTER(ctypes.c_int64), address, number),
        "tb_model_describe": (number, address, number, address),
        "tb_model_profile": (number, address, number, address, number, address, address),
    }
    assert {name: _api.SIGNATURES[name] for name in expected} == expected


def test_the_compiler_agrees_on_enums_and_structs(tmp_path):
    facts = {name: value for name, value in vars(_api).items() if name.startswith("TB_")}
    for struct in _api.Sized.__subclasses__():
        name = "tb" + re.sub("[A-Z]", lambda match: "_" + match[0].lower(), struct.__name__)
        facts[f"sizeof({name})"] = ctypes.sizeof(struct)
        for field, _ in struct._fields_:
            facts[f"offsetof({name}, {field})"] = getattr(struct, field).offset
    checks = [f'_Static_assert({fact} == {value}, "{fact}");\n' for fact, value in facts.items()]
    source = tmp_path / "layout.c"
    source.write_text("#include <tombac/text.h>\n#include <tombac/tombac.h>\n" + "".join(checks))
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
