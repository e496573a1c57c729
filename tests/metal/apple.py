"""Apple's own account of Metal's classes, methods and enums, read from two public wheels.

mlx-metal holds metal-cpp, Apple's C++ headers, which give each method's class, selector and types.
PyObjC holds the encodings that Apple's compiler gave the same methods. As a program, this writes
the tables that standin/apple.h declares to the file that it is given.
"""

import ast
import os
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

WHEELS = Path(os.environ.get("TOMBAC_DEV", Path.home() / ".cache/tombac-dev")) / "metal"

SCALARS = {
    "void": "v",
    "bool": "B",
    "uint8_t": "C",
    "int": "i",
    "uint32_t": "I",
    "NSInteger": "q",
    "NSUInteger": "Q",
    "uint64_t": "Q",
    "CFTimeInterval": "d",
    "MTLSize": "{QQQ}",
    "MTLOrigin": "{QQQ}",
    "NSRange": "{QQ}",
    "NSOperatingSystemVersion": "{qqq}",
}


@dataclass(frozen=True)
class Type:
    code: str  # Objective-C's encoding, with "^" for any pointer and no names in structs
    name: str = ""  # the class of an object, or the enum of a number


@dataclass(frozen=True)
class Enum:
    code: str
    is_mask: bool
    values: dict[str, int]


# The root class's methods, which metal-cpp spells as templates.
ROOT_METHODS = {
    "alloc": [Type("@")],
    "new": [Type("@")],
    "init": [Type("@")],
    "retain": [Type("@")],
    "autorelease": [Type("@")],
    "release": [Type("v")],
    "respondsToSelector:": [Type("B"), Type(":")],
}


@cache
def headers() -> list[tuple[str, str]]:
    """The prefix of each header's names, and its text."""
    root = WHEELS / "mlx/include/metal_cpp"
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is missing: run `make setup-metal`")
    return [
        (prefix, path.read_text())
        for prefix, pattern in (("MTL", "Metal/MTL[A-Z]*.hpp"), ("NS", "Foundation/*.hpp"))
        for path in sorted(root.glob(pattern))
    ]


@cache
def parents() -> dict[str, str]:
    found = {"NSObject": ""}
    for prefix, text in headers():
        for name, base in re.findall(r"^class (\w+) : public [\w:]+<\w+(?:, (\w+))?>", text, re.M):
            found.setdefault(prefix + name, prefix + base if base else "NSObject")
    return found


@cache
def enums() -> dict[str, Enum]:
    found = {}
    for prefix, text in headers():
        pattern = r"^_MTL_(ENUM|OPTIONS)\(([\w:]+), (\w+)\) *\{(.*?)\}"
        for kind, base, name, body in re.findall(pattern, text, re.M | re.S):
            values = {
                prefix + member: int(number) << int(shift or 0)
                for member, number, shift in re.findall(r"(\w+) = (\d+)(?: << (\d+))?,", body)
            }
            code = SCALARS.get(base.replace("::", ""), "?")
            found[prefix + name] = Enum(code, kind == "OPTIONS", values)
    return found


def type_of(spelling: str, prefix: str) -> Type:
    if "^" in spelling:  # a block, which is an object
        return Type("@")
    name = re.sub(r"const |class |::|[ *]", "", spelling)
    name = next((n for n in (prefix + name, name) if n in SCALARS | parents() | enums()), name)
    if spelling.count("*") == 1 and (name in parents() or name == "_Object"):
        return Type("@", name if name in parents() else "")
    if "*" in spelling:
        return Type("^")
    return Type(enums()[name].code, name) if name in enums() else Type(SCALARS.get(name, "?"))


@cache
def encodings() -> dict[tuple[str, str], dict[int, str]]:
    """PyObjC's codes by class and selector: the result at 0, and arguments from 1.

    It files the methods of protocols under NSObject, and leaves out what the runtime can tell it.
    """
    found = {}
    for framework in "Foundation", "Metal":
        text = (WHEELS / framework / "_metadata.py").read_text()
        pattern = r'^    r\(\s*b"(\w+)",\s*b"([\w:]+)",\s*(\{.*\}(?=\)$)|(?s:\{.*?\}(?=,\n    \))))'
        for owner, selector, facts in re.findall(pattern, text, re.M):
            if framework == "Metal" or owner == "NSString":
                facts = ast.literal_eval(re.sub(r"sel32or64\(\s*b\S+,", "(", facts))
                places = {0: facts.get("retval", {})}
                places |= {at - 1: each for at, each in facts.get("arguments", {}).items()}
                found[owner, selector] = {
                    at: plain_code(each["type"]) for at, each in places.items() if "type" in each
                }
    return found


def plain_code(encoding: bytes | str) -> str:
    code = encoding.decode() if isinstance(encoding, bytes) else encoding
    if code.startswith(("^", "@")):
        return code[0]
    return {"Z": "B", "z": "C"}.get(code, re.sub(r"\w+=", "", code))


@cache
def methods() -> dict[tuple[str, str], list[Type]]:
    """The result and then the arguments, by class and selector."""
    selectors = {}
    for _, text in headers():
        selectors |= dict(re.findall(r'_PRIVATE_DEF_SEL\((\w+),\s*"([\w:]+)"\)', text))
    found = {("NSObject", selector): types for selector, types in ROOT_METHODS.items()}
    pattern = (
        r"^_\w+_INLINE [^\n(]*?(?:MTL|NS)::(\w+)::\w+\((.*)\)(?: const)?\n\{\n[^\n]*?"
        r"sendMessage\w*<(.*?)>\(.*?_PRIVATE_SEL\((\w+)\)"
    )
    for prefix, text in headers():
        for owner, parameters, result, key in re.findall(pattern, text, re.M):
            parameters = re.sub(r"void \(\^\w+\)\(.*?\)", "^ block", parameters)
            parameters = re.sub(r"(\w+)\[\]", r"*\1", parameters)
            spellings = [result, *re.findall(r"([^,]+?) ?\w+(?:, |$)", parameters)]
            if len(spellings) == 1 + selectors[key].count(":"):
                types = [type_of(spelling, prefix) for spelling in spellings]
                found.setdefault((prefix + owner, selectors[key]), types)
    # metal-cpp wraps only a part of NSString.
    for (owner, selector), codes in encodings().items():
        if owner == "NSString":
            types = [Type(codes.get(at, "@")) for at in range(1 + selector.count(":"))]
            found.setdefault((owner, selector), types)
    return found


def tables() -> str:
    lines = ['#include "apple.h"', "const apple_class apple_classes[] = {"]
    lines += [f'{{"{name}", "{parent}"}},' for name, parent in parents().items()]
    lines += ["{0}};", "const apple_constant apple_constants[] = {"]
    for type_name, enum in enums().items():
        for name, value in enum.values.items():
            lines.append(f'{{"{type_name}", "{name}", {value}u, {enum.is_mask:d}}},')
    lines += ["{0}};", "const apple_method apple_methods[] = {"]
    for (owner, selector), types in methods().items():
        listed = "".join(f'{{"{each.code}", "{each.name}"}}, ' for each in types)
        lines.append(f'{{"{owner}", "{selector}", (const apple_type[]){{{listed}{{0}}}}}},')
    return "\n".join([*lines, "{0}};", ""])


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(tables())
