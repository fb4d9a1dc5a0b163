"""`python -m benchmarks` lists the parts, and `python -m benchmarks PART --help` explains one."""

import ast
import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).parent


def parts() -> dict[str, str]:
    """Each script in a subject's folder, with the first line of its description."""
    found = {}
    for path in sorted(ROOT.glob("*/*.py")):
        if '__name__ == "__main__"' in (source := path.read_text(encoding="utf-8")):
            name = f"{path.parent.name}.{path.stem}".removesuffix(".__main__")
            found[name] = (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
    return found


def main() -> None:
    known, (name, *_) = parts(), sys.argv[1:] or ["--help"]
    if name not in known:
        print(__doc__, "", *(f"{part:<12} {text}" for part, text in known.items()), sep="\n")
        sys.exit(None if name in ("-h", "--help") else f"There is no part {name}.")
    del sys.argv[1]
    runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
