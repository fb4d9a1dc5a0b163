"""Which files of a folder or an archive are its molecules, and what the files beside them state."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from krrjax.molecules.formats.discovery import FIXED_NAMES, file_name, file_records, named
from krrjax.molecules.formats.outputs import OUTPUT_SUFFIXES, Output, parse_output, program_of
from krrjax.molecules.formats.records import Record
from krrjax.support.files import PathLike
from krrjax.support.sources import Source, is_collection, sources
from krrjax.support.tables import AUTOMATIC, TABLE_SUFFIXES, Columns
from krrjax.support.workers import in_parallel

# Beside its jobs, a folder is read as the first kind that it holds, so that the inputs, logs and
# tables beside its structures do not become molecules.
_STRUCTURES = (
    *(".xyz", ".extxyz", ".sdf", ".sd", ".mol", ".mol2", ".pdb", ".traj", ".in", ".gen", ".cif"),
    *(".coord", ".tmol"),
)
_KINDS = (
    _STRUCTURES,
    (".db",),
    (".gjf", ".com"),
    (".json",),
    (".csv", ".tsv", ".smi", ".smiles"),
    (".xlsx", ".parquet"),
    (".log", ".out"),
)
# Each is a part of a job whose geometry is in another file, or an echo of its output.
_PARTIAL_OUTPUTS = ("Turbomole", "GAMESSDAT", "NBO")
# The role that each file's number plays, and where in the file it stands.
_STATEMENTS = {
    ".chrg": ("charge_beside", r"\S+"),
    ".uhf": ("unpaired", r"\S+"),
    "control.in": ("charge_beside", r"(?m)(?<=^charge )\S+"),
}
# A folder with more is a set of structures, of which one happens to have been computed.
_MOST_FILES_OF_A_JOB = 4
# Starting the workers takes as long as parsing this many outputs.
_PARALLEL_FROM = 50
_BYTES_AT_ONCE = 2**28


@dataclass
class _Folder:
    """One folder's own files. `stated` has the number in each of `_STATEMENTS`, by its name."""

    files: list[PurePath] = field(default_factory=list)
    programs: dict[PurePath, str] = field(default_factory=dict)
    stated: dict[str, str] = field(default_factory=dict)

    def note(self, source: Source) -> None:
        name = source.path.name.lower()
        if name in _STATEMENTS:
            with source.text() as stream:
                text = "\n".join(" ".join(line.split()) for line in stream)
            if found := re.search(_STATEMENTS[name][1], text):
                self.stated[name] = found[0]
            return
        self.files.append(source.path)
        # Jobs leave links to scratch files that are gone.
        with suppress(FileNotFoundError):
            program = source.suffix in OUTPUT_SUFFIXES and program_of(source)
            if program and program not in _PARTIAL_OUTPUTS:
                self.programs[source.path] = program

    def jobs(self) -> list[PurePath]:
        """The file that holds each job's result."""
        logged = {path.stem for path in self.programs if path.suffix.lower() != ".fchk"}
        outputs = [
            path
            for path in self.programs
            if path.suffix.lower() != ".fchk" or path.stem not in logged
        ]
        fixed = {path.name.lower(): path for path in self.files}
        final = [fixed[name] for name in FIXED_NAMES if name in fixed][:1]
        # xtb prints no geometry unless it has optimised one.
        if any(path.suffix.lower() in _STRUCTURES for path in self.files) or final:
            outputs = [it for it in outputs if self.programs[it] != "XTB"]
        return outputs or final

    def others(self, jobs: list[PurePath], suffixes: tuple[str, ...]) -> list[PurePath]:
        """The files of one kind that are not named after a job, as job_trj.xyz is."""
        stems = {job.stem for job in jobs} | ({"xtblast", "xtbtopo", "xtbhess"} if jobs else set())
        return [
            path
            for path in self.files
            if path.suffix.lower() in suffixes
            and path.name.lower() not in FIXED_NAMES
            and not stems & {path.stem, re.sub(r"([._](trj|opt|out|\d{3}))+$", "", path.stem)}
        ]

    def complete(self, record: Record, path: PurePath) -> Record:
        """Add the charge and spin that xtb or FHI-aims would have read beside this file."""
        for name, value in self.stated.items():
            is_aims = path.name.lower().startswith("geometry.in")
            if is_aims == (name == "control.in") and not (
                record.from_smiles or path in self.programs
            ):
                record.fields.setdefault(_STATEMENTS[name][0], value)
        return record


def records(path: PathLike, columns: Columns = AUTOMATIC) -> Iterator[Record]:
    """Every molecule under `path`, in order, each with a name."""
    if is_collection(path):
        yield from _collection(Path(path), columns)
        return
    source, folder = next(sources(path)), _Folder()
    for name in (".CHRG", ".UHF", "control.in"):
        if (beside := Path(path).with_name(name)).is_file():
            folder.note(next(sources(beside)))
    for record in file_records(source, source.path, columns):
        yield folder.complete(record, source.path)


def holds_tables(path: PathLike) -> bool:
    """Whether the molecules under `path` may be in tables. It opens no file."""
    kinds = set()
    for source in sources(path):
        if source.suffix in _STRUCTURES and source.path.name.lower() not in _STATEMENTS:
            return False
        kinds.add(source.suffix)
    return not kinds.isdisjoint(TABLE_SUFFIXES)


def _collection(root: Path, columns: Columns) -> Iterator[Record]:
    folders: dict[PurePath, _Folder] = defaultdict(_Folder)
    for source in sources(root):
        folders[source.path.parent].note(source)
    jobs = {place: folder.jobs() for place, folder in folders.items()}
    others: list[PurePath] = []
    for suffixes in _KINDS[:1] if any(jobs.values()) else _KINDS:
        others = others or [it for at in folders for it in folders[at].others(jobs[at], suffixes)]
    chosen = {*others, *(job for found in jobs.values() for job in found)}
    if not chosen:
        raise ValueError(f"{root} holds no file of molecules, such as .xyz, .sdf, .log or .csv.")
    # A lone job's start may have any name, so its folder waits until the job's atoms are known.
    counts = Counter(path.parent for path in chosen)
    waiting = {
        at: n for at, n in counts.items() if len(jobs[at]) == 1 and n <= _MOST_FILES_OF_A_JOB
    }
    held: dict[PurePath, list[tuple[PurePath, Record]]] = defaultdict(list)
    for path, found in _files(root, chosen, folders, columns):
        place = path.parent
        completed = (folders[place].complete(record, path) for record in found)
        if place not in waiting:
            yield from completed
            continue
        held[place] += [(path, record) for record in completed]
        waiting[place] -= 1
        if not waiting[place]:
            yield from _without_start(
                held.pop(place), jobs[place][0], _below_top(place / "_", root)
            )


def _without_start(
    found: list[tuple[PurePath, Record]], job: PurePath, inner: PurePath
) -> Iterator[Record]:
    """A job's result, and whatever else in its folder has other atoms."""
    result = next(record for path, record in found if path == job)
    if inner.parent.name:
        result.aliases += (inner.parent.as_posix(), inner.parent.name)
    for path, record in found:
        # A failed job tells no atoms. One structure beside it, in its own folder, is its start.
        is_start = list(record.numbers) == list(result.numbers) or (
            result.fault and len(found) == 2
        )
        if path == job or not is_start:
            yield record


def _files(
    root: Path, chosen: set[PurePath], folders: dict[PurePath, _Folder], columns: Columns
) -> Iterator[tuple[PurePath, Iterator[Record]]]:
    """The records of each chosen file, in order. Many outputs are parsed on all cores."""
    many = sum(len(folder.programs) for folder in folders.values()) >= _PARALLEL_FROM
    queue: list[tuple[PurePath, Output]] = []
    size = 0

    def parsed() -> Iterator[tuple[PurePath, Iterator[Record]]]:
        outputs = [output for _, output in queue]
        results = (
            in_parallel(parse_output, outputs) if many and queue else map(parse_output, outputs)
        )
        for (path, output), record in zip(queue, results, strict=True):
            found = named(iter([record]), output.name, _below_top(path, root), columns)
            yield path, found
        queue.clear()

    for source in sources(root):
        if source.path not in chosen:
            continue
        program = folders[source.path.parent].programs.get(source.path)
        if program:
            queue.append((source.path, Output.of(source, program)))
            size += len(queue[-1][1].content)
        if not program or size > _BYTES_AT_ONCE:
            yield from parsed()
            size = 0
        if not program:
            yield source.path, _or_fault(source, _below_top(source.path, root), columns)
    yield from parsed()


def _or_fault(source: Source, inner: PurePath, columns: Columns) -> Iterator[Record]:
    """A file that cannot be read keeps its place among the others."""
    try:
        yield from file_records(source, inner, columns)
    except ValueError as error:
        reason = str(error).removeprefix(source.name).rstrip(".")
        yield Record(source.name, file_name(inner), fault=f"the file{reason}")


def _below_top(inner: PurePath, collection: Path) -> PurePath:
    """Without the folder that packing set/ into set.zip adds, so that both give the same names."""
    top, *rest = inner.parts
    packed = rest and collection.name.startswith(f"{top}.") and collection.is_file()
    return PurePath(*rest) if packed else inner
