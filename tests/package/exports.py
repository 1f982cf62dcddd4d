#!/usr/bin/env python3
"""Usage: exports.py SHARED STATIC HEADERS

Checks that the shared library exports those functions of the static one that the headers in that
folder declare, and nothing else.
"""
import re
import subprocess
import sys
from pathlib import Path


def symbols(library, *options):
    """The defined symbols, as (type letter, demangled name)."""
    listing = subprocess.run(["nm", "--defined-only", "--demangle", *options, library], text=True,
                             check=True, capture_output=True).stdout
    return set(re.findall(r"(?m)^[0-9a-f]+ (\w) (.*)", listing))


def scopes(symbol):
    """["detail", "Bytes", "fill"] for a function of safecu that is no template, else None."""
    found = re.match(r"safecu::([\w:~]+)(\[abi:\w+])?(\(|$)", symbol)
    return found and found[1].replace("~", "").split("::")


def problems(library, archive, headers):
    text = "".join(path.read_text() for path in Path(headers).rglob("*") if path.is_file()
                   and "bundled" not in path.relative_to(headers).parts)
    text = re.sub(r"//.*", "", text)
    classes = set(re.findall(r"\b(?:class|struct) (?:SAFECU_API )?(\w+)(?: final)? [{:]", text))
    functions = set(re.findall(r"(\w+)\(", text))
    # Only these of `detail` are needed by inline code.
    marked = set(re.findall(r"SAFECU_API [^;{(]*?(\w+)(?:\(| [{:])", text))
    variables = set(re.findall(r"SAFECU_API extern \w+ (\w+);", text))

    def is_public(path):
        if path[0] == "detail":
            return path[1] in variables or path[1] in marked and path[-1] in functions
        *owners, name = path[1:] if path[0] == "unsafe" else path
        return name in functions and all(owner in classes for owner in owners)

    exported = {name for _, name in symbols(library, "--dynamic")}
    if not exported:
        yield "nothing is exported"
    for name in sorted(exported):
        path = scopes(name)
        if not re.match(r"([\w ]+ for )?safecu::", name) or (path and not is_public(path)):
            yield f"exported, but not public: {name}"

    # Inline functions are weak, so a strong one outside `detail` must be for users to link.
    for kind, name in sorted(symbols(archive)):
        path = scopes(name)
        if kind == "T" and path and is_public(path) and name not in exported:
            yield f"public, but not exported: {name}"


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    sys.exit("\n".join(problems(*sys.argv[1:])) or None)
