"""Which of the files that DATA names are for training, and which are held out.

Their names decide, as `layout.py` reads them. A downloaded corpus often has files that cannot be
used, such as a test set without labels. Whatever is held out or left out is said.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from textray.console import say
from textray.corpus import chunks, rejects
from textray.corpus.columns import SourceColumns, name_key
from textray.corpus.formats.table import Table
from textray.corpus.layout import BySplit, Layout, file_name
from textray.corpus.planning import Planner
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source
from textray.corpus.split_names import SplitName, split_of
from textray.errors import TextrayError, require
from textray.jobs import Reading
from textray.storage.paths import AnyPath

HELD_OUT: tuple[SplitName, ...] = ("validation", "test")
EXAMPLE_TABLES = 20  # by which the corpus's columns are told, as the first may be tiny
HIDDEN_LABELS = {"-1", "-", "?", "none", "null", "unknown", "unlabeled", "unlabelled"}
SUBMISSION = re.compile(r"sample.?submission|\bsubmission\.", re.I)  # a competition's answer sheet
UNLABELLED = re.compile("unlabel|unsup", re.I)


@dataclass(frozen=True)
class Splits:
    """The sources of each split. With no `validation`, its rows are drawn from `train`."""

    train: list[Source] = field(default_factory=list)
    validation: list[Source] = field(default_factory=list)
    test: list[Source] = field(default_factory=list)

    @property
    def all(self) -> list[Source]:
        """The sources of all three."""
        return [*self.train, *self.validation, *self.test]

    def held_out(self) -> dict[str, SplitName]:
        """Return the split of each held-out table, in the form that a run saves for a resume."""
        return {_place(each.table): split for split in HELD_OUT for each in getattr(self, split)}


@dataclass(frozen=True)
class SplitFinder:
    """Finds the sources that DATA arguments name, and the split of each."""

    reading: Reading
    labelled: bool | None = True  # with None, a label is optional
    outside: AnyPath | None = None  # a folder that is never input
    classes: Sequence[str] = ()  # of the model that is to be measured
    # What a run that resumes began with: the locations of its files, and `Splits.held_out`.
    among: Set[str] | None = None
    held_out: Mapping[str, SplitName] | None = None

    def for_training(
        self, data: Sequence[str], validation: Sequence[str] = (), test: Sequence[str] = ()
    ) -> Splits:
        """Divide DATA by its names. `validation` and `test` are the flags, which come first."""
        named = Layout(data).by_split(self._tables(data))
        if self.held_out is not None:
            named = _as_saved(named, self.held_out)
        example = self._example(named)
        held_out = {
            split: self.for_measuring(names, example.origin, split)
            for split, names in zip(HELD_OUT, (validation, test), strict=True)
            if names
        }
        taken = [source.table.identity for each in held_out.values() for source in each]
        require(len(set(taken)) == len(taken), "--validation and --test name the same data.")
        named = {split: _without(tables, set(taken)) for split, tables in named.items()}
        require(
            any(named.values()),
            f"--{' or --'.join(held_out)} names the training data itself. "
            "Leave it out, or name other files.",
        )

        train = self._training_sources(named, example)
        trained_on = {source.table.identity for source in train}
        for split in HELD_OUT:
            tables = _without(named[split], trained_on)
            if split not in held_out:
                held_out[split] = self._with_labels(tables, example)
                if tables := [source.table for source in held_out[split]]:
                    say(f"Holding out {describe(tables)} as the {split} set.")
            elif tables:
                say(f"Leaving out {describe(tables)}: --{split} names the {split} set.")
        return Splits(train, held_out["validation"], held_out["test"])

    def for_measuring(
        self, data: Sequence[str], like: SourceColumns, wanted: SplitName = "test"
    ) -> list[Source]:
        """Return the sources on which to measure a model that was trained on columns `like` these.

        Of a folder or a glob that has splits, that is the `wanted` one, or else the other held-out
        one. A file that is named by itself is always taken.
        """
        order = sorted(HELD_OUT, key=lambda split: split != wanted)
        if prepared := Prepared.named_by(data):
            split = next(split for split in order if prepared.shards(split))
            say(f"Taking the {split} split of {data[0]}.")
            return prepared.sources(split)

        layout = Layout(data)
        found = []
        for tables in layout.by_argument(self._tables(data, like)):
            named = layout.by_split(tables)
            held_out = named["validation"] + named["test"]
            if held_out and len(tables) > max(len(named[split]) for split in HELD_OUT):
                found += self._first_with_labels(named, order, like)
            else:
                found += self._choose(tables, like)
        return found

    def as_first_released(self, data: Sequence[str], test: Sequence[str]) -> Splits:
        """Divide DATA as a run did that began before textray knew validation files."""
        found = self._choose(self._tables(data))

        def named(split: str) -> list[Source]:
            pattern = re.compile(rf"{split}(\.|[-_]\d|$)|.*\.{split}(\.(gz|bz2|xz|zst))?$", re.I)
            return [source for source in found if pattern.match(file_name(source.table))]

        like = found[0].origin
        if prepared := Prepared.named_by(test):
            held_out = prepared.held_out()
        elif test:
            held_out = self._choose(self._tables(test, like), like)
        else:
            held_out = named("test") if named("train") else []
        taken = {source.table.identity for source in held_out}
        return Splits([each for each in found if each.table.identity not in taken], test=held_out)

    def _training_sources(self, named: BySplit, example: Source) -> list[Source]:
        """Return the sources that are named as training data, and those with no split's name."""
        tables = named["train"] + named[None]
        if not tables:
            tables = named["validation"] or named["test"]
            if named["validation"] and named["test"]:
                say(f"Training on {describe(tables)}, as there is no other training data.")
        elif len(tables) > 1:
            for split in HELD_OUT:
                if alike := [t for t in named[None] if split_of(file_name(t)) == split]:
                    say(f"Training on {describe(alike)} too. To hold it out, pass --{split}.")
        if not any(named[split] for split in ("train", *HELD_OUT)):
            return self._choose(tables)

        found = []
        for source in self._choose(_without_side_files(tables, example)):
            is_named_so = source.label and UNLABELLED.search(file_name(source.table))
            if is_named_so and _labels_are_hidden([source]):
                say(f"Leaving out {source.name}, which has no labels.")
            else:
                found.append(source)
        require(found, f"{describe(tables)} has no labelled texts to train on.")
        return found

    def _first_with_labels(
        self,
        named: BySplit,
        order: list[SplitName],
        like: SourceColumns,
    ) -> list[Source]:
        example = self._example(named, like)
        for split in order:
            if found := self._with_labels(named[split], example, like):
                taken = [source.table for source in found]
                others = [table for key in named if key != split for table in named[key]]
                say(f"Taking {describe(taken)}, the {split} set, and not {describe(others)}.")
                return found
        raise TextrayError(
            f"{describe(named['test'] + named['validation'])} has no labels to measure a model by. "
            f"To take {example.name} all the same, name that file."
        )

    def _with_labels(
        self, tables: list[Table], example: Source, like: SourceColumns | None = None
    ) -> list[Source]:
        """Return a held-out split's sources. Those that are published without labels are left out.

        Such a file has no label column, or every label in it is blank or stands for none.
        """
        tables = _without_side_files(tables, example)
        needed = _keys(filter(None, [*example.text, example.label]))
        found = self._choose([t for t in tables if needed <= _keys(t.columns)], example.origin)
        for table in tables:
            if not needed <= _keys(table.columns):
                found += self._choose_if_labelled(table, example, like)
        if example.label and _labels_are_hidden(found):
            found = []
        if unlabelled := _without(tables, {source.table.identity for source in found}):
            say(f"Leaving out {describe(unlabelled)}, which has no labels.")
        return found

    def _choose_if_labelled(
        self, table: Table, example: Source, like: SourceColumns | None
    ) -> list[Source]:
        """Choose the columns of a table that differs from the example, unless it has no label."""
        if not example.label or name_key(example.label) in _keys(table.columns):
            return self._choose([table], like)
        try:
            [source] = self._choose([table], like)
        except TextrayError:
            return []
        # A column that the training data has beside its label, such as a keyword, is no label.
        return [] if name_key(source.label or "") in _keys(example.table.columns) else [source]

    def _example(self, named: BySplit, like: SourceColumns | None = None) -> Source:
        """Return a source that shows the corpus's columns: the fullest of its training data."""
        tables = named["train"] or named[None] or named["validation"] or named["test"]
        fullest = max(tables, key=lambda table: len(table.columns)) if named["train"] else tables[0]
        alike = [table for table in tables if table.columns == fullest.columns]
        return self._choose(alike[:EXAMPLE_TABLES], like)[0]

    def _choose(self, tables: Sequence[Table], like: SourceColumns | None = None) -> list[Source]:
        return Planner(self.reading, like, self.labelled, self.classes).sources(tables)

    def _tables(self, data: Sequence[str], like: SourceColumns | None = None) -> list[Table]:
        among = self.among
        if among is None:
            return Planner(self.reading, like).tables(data, self.outside)
        tables = []
        planner = Planner(self.reading, like)
        for table in planner.tables(data, skip=lambda file: file.location not in among):
            if files := [file for file in table.files() if file.location in among]:
                tables.append(table.only(files))
        require(tables, f"{data[0]} names no file that this run began with. Pass --fresh.")
        return tables


def describe(tables: Sequence[Table]) -> str:
    """Name the first of some tables, and count the others."""
    more = f" and {len(tables) - 1:,} more" if len(tables) > 1 else ""
    return f"{tables[0].file.name}{more}"


def _as_saved(named: BySplit, held_out: Mapping[str, SplitName]) -> BySplit:
    """Hold out the tables that a run began by holding out, whatever their names say now."""
    saved: BySplit = {split: [] for split in named}
    for split, tables in named.items():
        for table in tables:
            saved[held_out.get(_place(table), "train" if split == "train" else None)].append(table)
    return saved


def _place(table: Table) -> str:
    return "/".join(filter(None, table.identity))


def _without_side_files(tables: list[Table], example: Source) -> list[Table]:
    """Leave out the tables that have some of the corpus's columns, but no text or no label."""
    kept = []
    lacking: defaultdict[str, list[Table]] = defaultdict(list)
    columns = _keys(example.table.columns)
    for table in tables:
        has = _keys(table.columns)
        is_a_part = has < columns
        if has.isdisjoint(_keys(example.text)) and (
            is_a_part or SUBMISSION.search(file_name(table))
        ):
            lacking["text"].append(table)
        elif is_a_part and example.label and name_key(example.label) not in has:
            lacking["labels"].append(table)
        else:
            kept.append(table)
    for what, others in lacking.items():
        say(f"Leaving out {describe(others)}, which has no {what}.")
    return kept


def _labels_are_hidden(found: Iterable[Source]) -> bool:
    """Whether no row has a true label. It reads only as far as the first that has."""
    for chunk in (chunk for source in found for chunk in chunks.read(source)):
        written = chunk.records["label"].drop_null().unique().to_pylist()
        if any(label.casefold() not in HIDDEN_LABELS for label in written):
            return False
        if rejects.malformed(chunk.counts("error")).total() > len(chunk) / 2:
            return False  # it is misread, and will be refused for that
    return True


def _without(tables: list[Table], taken: Set[tuple[str, str]]) -> list[Table]:
    return [table for table in tables if table.identity not in taken] if taken else tables


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(name_key, names))
