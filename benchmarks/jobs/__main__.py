"""Time every job from Python and from the shell, cold and warm, small and ten times as large.

It needs KRRJAX_DATA and the extra qm9. Finished rows are kept in benchmarks/output/jobs/.
"""

import argparse
import contextlib
import json
import re
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

from benchmarks.harness import (
    Result,
    command,
    figure,
    hardware,
    isolated,
    markdown,
    publish,
    save,
    timed,
)
from benchmarks.jobs import floors, inputs
from benchmarks.jobs.cases import JOBS, Given

HEADER = (
    "Job", "Input", "Python, cold", "Python, warm", "Floor", "Ratio", "Shell, cold",
    "Shell, again", "Ratio", "Peak (GiB)", "Growth",
)  # fmt: skip
# What a command cannot start without.
IMPORTS = {
    **dict.fromkeys(["krrjax train", "krrjax update", "krrjax learn"], "import jax, sklearn.base"),
    "krrjax": "import jax",
    "dpo predict": "import rdkit.Chem",
    "dpo fit": "import optax, rdkit.Chem",
}


def in_python(name: str, at: int, folder: str) -> Result:
    job = JOBS[name]
    warnings.simplefilter("ignore")
    given = Given(job.kind, job.sizes[at], job.models[at])

    def run() -> object:
        floors.forget_xtb()
        return job.python(given)

    with contextlib.chdir(folder):
        times, value = timed(run)
    return times | {"floor": job.floor(given, value)}


def in_shell(name: str, at: int, folder: Path) -> Result:
    """Only the xTB results and the outputs are forgotten between the two runs."""
    job = JOBS[name]
    model = inputs.model_path(job.models[at]) if job.models[at] else "ready"
    file = inputs.data_path(job.kind, job.sizes[at])
    program, *words = (it.format(file=file, model=model) for it in job.shell.split())
    environment, runs = {"KRRJAX_CACHE": str(folder / "cache")}, []
    for _ in range(2):
        (folder / "cache" / "xtb.sqlite").unlink(missing_ok=True)
        shutil.rmtree(folder / "learning-curve", ignore_errors=True)
        runs.append(command([Path(sys.executable).with_name(program), *words], folder, environment))
    needed = next(it for start, it in IMPORTS.items() if job.shell.startswith(start))
    imports = min(command([sys.executable, "-c", needed], folder)[0] for _ in range(2))
    return {"cold": runs[0][0], "again": runs[1][0], "shell_gib": runs[1][1], "imports": imports}


def measured(name: str, at: int, wanted: bool) -> Result | None:
    job = JOBS[name]
    path = inputs.FOLDER / f"{re.sub('[^a-z0-9]+', '-', name.casefold())}-{at}.json"
    if wanted and not path.exists():
        made = isolated(inputs.make, kind=job.kind, count=job.sizes[at], model_size=job.models[at])
        with tempfile.TemporaryDirectory() as folder:
            cache = {"KRRJAX_CACHE": folder}
            found = made | isolated(in_python, environment=cache, name=name, at=at, folder=folder)
            if "failed" in found:
                sys.exit(f"{name}: {found['failed']}")
            found |= in_shell(name, at, Path(folder)) if job.shell else {}
        save(path, json.dumps(found))
        print(*cells(name, at, found, None), sep=" | ", flush=True)
    return json.loads(path.read_text()) if path.exists() else None


def cells(name: str, at: int, found: Result, small: Result | None) -> list[str]:
    job = JOBS[name]
    given = [f"{job.sizes[at]:,} {inputs.TITLES[job.kind]}"] * (name not in ("Save", "Load"))
    given += [f"model of {job.models[at]:,}"] * bool(job.models[at])
    shell = ["", "", ""]
    if job.shell:
        ratio = found["again"] / (found["floor"] + found["imports"])
        shell = [_short(found["cold"]), _short(found["again"]), f"{_short(ratio)}×"]
    return [
        *("" if at else name, "; ".join(given)),
        *(_short(found[key]) for key in ("first", "warm", "floor")),
        *(f"{_short(found['warm'] / found['floor'])}×", *shell),
        f"{found.get('shell_gib', found['peak_gib']):.1f}",
        f"{_short(found['warm'] / small['warm'])}×" if small and at else "",
    ]


def _short(value: float) -> str:
    return figure(value) if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=[""], help="starts of the jobs' names")
    only, rows = tuple(parser.parse_args().only), []
    for name, job in JOBS.items():
        found = [measured(name, at, name.startswith(only)) for at in range(len(job.sizes))]
        rows += [cells(name, at, it, found[0]) for at, it in enumerate(found) if it]
    publish(inputs.FOLDER / "report.md", f"{markdown(HEADER, rows)}\n\n{hardware()}")


if __name__ == "__main__":
    main()
