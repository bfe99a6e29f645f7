"""An iterable view of a dataset and of its protocol's subsets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from gaitprint.core.walk import Walk
from gaitprint.datasets.entries import Dataset, Entry
from gaitprint.datasets.layouts import open_dataset
from gaitprint.datasets.loading import load_entries, resolve_read_options
from gaitprint.datasets.protocol import Protocol, Split, load_protocol
from gaitprint.preprocessing.options import Reading
from gaitprint.utils.files import StrPath
from gaitprint.utils.parallel import Workers


@dataclass(frozen=True)
class DatasetView:
    """An iterable of `(entry, walk)` for every walk that `evaluate` would score. Clips are read lazily."""

    entries: Sequence[Entry] = field(repr=False)
    dataset: Dataset = field(repr=False)
    protocol: Protocol = field(repr=False)
    read_options: Reading = field(repr=False)
    workers: Workers = field(repr=False)

    def __iter__(self) -> Iterator[tuple[Entry, Walk]]:
        # `replace` serves as a picklable identity function.
        for loaded in load_entries(self.entries, replace, self.read_options, self.workers):
            if error := loaded.error or loaded.no_walk_error:
                self.read_options.note(loaded.entry.source, f"skipped: {error.fault}")
            yield from ((loaded.entry, walk) for walk in loaded.select_scored_results(self.dataset))

    @property
    def training(self) -> DatasetView:
        return replace(self, entries=self.protocol.select_training_entries(self.dataset))

    @property
    def gallery(self) -> DatasetView:
        return replace(self, entries=self._split.gallery)

    @property
    def probes(self) -> dict[str, DatasetView]:
        return {set_name: replace(self, entries=entries) for set_name, entries in self._split.probes.items()}

    @cached_property
    def _split(self) -> Split:
        return self.protocol.split_dataset(self.dataset)


def open_data(
    data: StrPath, protocol: StrPath | None = None, *, reading: Reading | None = None, workers: Workers | None = None
) -> DatasetView:
    """Open the dataset at `data` for iteration. `data` and `protocol` accept the same values as in `evaluate`."""
    dataset = open_dataset(data, encoding=reading.encoding if reading else None)
    loaded_protocol = load_protocol(protocol, dataset)
    read_options = resolve_read_options(dataset, reading)
    return DatasetView(dataset.entries, dataset, loaded_protocol, read_options, workers or Workers())
