#!/usr/bin/env python3
"""Usage: compile.py alone|dialect|misuse COMPILER [FLAG...]

alone:   each public header compiles by itself, twice over, without a warning.
dialect: with flags for a dialect before C++20, each gives one error, which says so.
misuse:  each case of misuse.txt is refused for its reason, while its control compiles.
"""
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Iterator

HERE = Path(__file__).resolve().parent
INCLUDE = HERE.parent.parent / "include"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]


def run(command, source=""):
    """Returns whether it compiled, and what the compiler said."""
    done = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    return done.returncode == 0, done.stderr


def in_parallel(function: Callable[[Any], Any], items: list) -> list:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def check_syntax(compiler, source):
    return run([*compiler, "-fsyntax-only", "-x", "c++", "-"], source)


def headers_alone(compiler):
    names = [path.relative_to(INCLUDE) for path in sorted(INCLUDE.rglob("*.hpp"))]
    names.append("safecu/version.hpp")
    results = in_parallel(lambda name: check_syntax(compiler, f"#include <{name}>\n" * 2), names)
    for name, (compiled, said) in zip(names, results):
        yield name, None if compiled else said


def old_dialect(compiler: list[str]) -> Iterator[tuple[Path, str | None]]:
    def errors(name: Path) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "use.cu" if Path(compiler[0]).name == "nvcc" else "use.cpp")
            source.write_text(f"#include <{name}>\nsafecu::Result<void> use();\n")
            _, said = run([*compiler, "-c", source, "-o", f"{source}.o"])
        return re.findall(r"(?m)^\S.*\berror:.*", said)

    names = [path.relative_to(INCLUDE) for path in sorted(INCLUDE.rglob("*.hpp"))
             if path.parent.name != "detail"]
    for name, found in zip(names, in_parallel(errors, names)):
        is_clear = len(found) == 1 and "safecu needs C++20" in found[0]
        yield name, None if is_clear else f"{len(found)} errors: {found[:3]}"


def read_cases():
    text = re.sub(r"(?m)^#.*\n", "", (HERE / "misuse.txt").read_text())
    for block in text.strip().split("\n\n"):
        name, *fields = block.splitlines()
        yield name, dict(field.split(None, 1) for field in fields)


def misuse(compiler):
    with tempfile.TemporaryDirectory() as folder:
        # Both compilers take the precompiled form in place of a header named by -include.
        prelude = Path(folder, "prelude.hpp")
        prelude.write_text(f'#include "{HERE / "misuse.hpp"}"\n')
        compiled, said = run([*compiler, "-x", "c++-header", prelude, "-o", f"{prelude}.gch"])
        if not compiled:
            yield "the prelude", said
            return

        def check(*statements):
            source = "".join(f"void case_{i}([[maybe_unused]] Things& t) {{ {statement}; }}\n"
                             for i, statement in enumerate(statements))
            return check_syntax([*compiler, "-include", prelude], source)

        cases = list(read_cases())
        compiled, said = check(*(case["control"] for _, case in cases))
        yield "the controls", None if compiled else said
        results = in_parallel(check, [case["misuse"] for _, case in cases])
        for (name, case), (compiled, said) in zip(cases, results):
            if compiled:
                yield name, "it compiled"
            else:
                yield name, None if re.search(case["reason"], said) else f"another reason:\n{said}"


def main():
    modes = {"alone": headers_alone, "dialect": old_dialect, "misuse": misuse}
    if len(sys.argv) < 3 or sys.argv[1] not in modes:
        sys.exit(__doc__)
    compiler = [word for word in sys.argv[2:] if Path(word).name != "ccache"]
    if sys.argv[1] != "dialect":
        compiler += WARNINGS
    passed = failed = 0
    for name, problem in modes[sys.argv[1]](compiler):
        if problem is None:
            passed += 1
        else:
            failed += 1
            print(f"FAILED: {name}: {problem}")
    print(f"{passed} passed, {failed} failed, 0 skipped")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
