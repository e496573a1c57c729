"""The driver declares each method and constant as Apple does.

A call shows only the registers that it fills, so a wrong type often goes unseen at run time. Here
the driver's own table is held against metal-cpp and against PyObjC.
"""

import re
import subprocess
from pathlib import Path

import apple
import pytest

ROOT = Path(__file__).parents[2]
PROBE = """#include "device/metal/api.h"
#define METHOD(result, name, selector, parameters) @method result | selector | parameters @
#define CONSTANT(name, value) @constant name value @
TBI_METAL_METHODS(METHOD) TBI_METAL_CONSTANTS(CONSTANT)"""
CODES = {
    **{"void": "v", "_Bool": "B", "uint8_t": "C", "int": "i", "long": "q", "double": "d"},
    **{"size_t": "Q", "uint64_t": "Q", "tbi_id": "@", "tbi_selector": ":"},
    **{"tbi_mtl_xyz": "{QQQ}", "tbi_ns_range": "{QQ}", "tbi_ns_version": "{qqq}"},
}
# Other classes have selectors of the same names, with other types.
CLASSES = re.compile(
    "NS(Object|String|Array|Number|Error|ProcessInfo)|MTL(Device|CompileOptions|Library|Resource|"
    "Buffer|Texture(Descriptor)?|ComputePipeline(State|Descriptor)|Command(Queue|Buffer)|"
    "(Compute|Blit)?CommandEncoder|Indirect(CommandBuffer(Descriptor)?|ComputeCommand))"
)


@pytest.fixture(scope="module")
def table():
    command = ["cc", "-std=c11", "-E", "-P", f"-I{ROOT}/src", f"-I{ROOT}/include", "-"]
    return subprocess.run(command, input=PROBE, capture_output=True, text=True, check=True).stdout


def wrong_methods(table):
    found = re.findall(r"@method (.*?) \| (.*?) \| \((.*?)\) @", table, re.S)
    assert len(found) == table.count("@method") > 0
    wrong = []
    for result, pieces, parameters in found:
        selector = re.sub(r'["\s]', "", pieces)
        spellings = [result, *parameters.split(",")[2:]]
        codes = ["^" if "*" in each else CODES[each.strip()] for each in spellings]
        declared = [
            [each.code for each in types]
            for (owner, name), types in apple.methods().items()
            if name == selector and CLASSES.fullmatch(owner)
        ]
        # PyObjC keeps one `status` for all protocols, which is MTLIOCommandBuffer's.
        encoded = [
            codes[at] == code
            for (owner, name), places in apple.encodings().items()
            if name == selector != "status" and CLASSES.fullmatch(owner)
            for at, code in places.items()
            if at < len(codes)
        ]
        if not declared or any(each != codes for each in declared) or not all(encoded):
            wrong.append(selector)
    return wrong


def wrong_constants(table):
    declared = {name: n for enum in apple.enums().values() for name, n in enum.values.items()}
    found = re.findall(r"@constant (MTL\w+) (\w+) @", table)
    assert len(found) == table.count("@constant MTL") > 0
    return [name for name, value in found if declared.get(name) != int(value, 0)]


def test_methods(table):
    assert wrong_methods(table) == []


def test_constants(table):
    assert wrong_constants(table) == []


@pytest.mark.parametrize(
    "planted",
    [
        'size_t | "lenght" | (tbi_id, tbi_selector)',
        'int | "length" | (tbi_id, tbi_selector)',
        'size_t | "GPUEndTime" | (tbi_id, tbi_selector)',
        'void | "setWidth:" | (tbi_id, tbi_selector, int)',
        'void | "fillBuffer:range:value:" | (tbi_id, tbi_selector, tbi_id, tbi_mtl_xyz, uint8_t)',
    ],
)
def test_a_planted_method_is_caught(planted):
    assert wrong_methods(f"@method {planted} @") == [planted.split('"')[1]]


def test_a_planted_constant_is_caught():
    assert wrong_constants("@constant MTLStorageModePrivate 32 @") == ["MTLStorageModePrivate"]
