"""The result tables of the two reproduced papers. Their published rank-1 values are in the protocol files."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gaitprint.errors import UsageError

MEAN_PROBE = "mean"
"""The name of the column that averages a table's probe sets."""


@dataclass(frozen=True)
class TableRow:
    """One method of a table.

    Attributes:
        label: the method's name in the paper.
        spec: the `--method` value that implements it, or None if it is only quoted.
        published_key: its key in the protocol's `published` table.
        published: further published percentages by metric, in the order of the table's probe sets.
    """

    label: str
    spec: str | None
    published_key: str
    published: Mapping[str, tuple[float, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class PaperTable:
    """A table of a paper, or the part of it that uses one protocol.

    Attributes:
        required_data: a description of the dataset, for users who lack it.
        layouts: the dataset layouts to which `protocol` may be applied.
        probes: the column label of each probe set, by its name in `protocol`.
        metrics: 'rank1' and 'rank5'; or, under a label protocol, 'accuracy' and the classes whose recall is reported.
    """

    number: int
    title: str
    protocol: str
    required_data: str
    layouts: tuple[str, ...]
    probes: Mapping[str, str]
    rows: tuple[TableRow, ...]
    metrics: tuple[str, ...] = ("rank1",)
    has_mean: bool = False
    caveat: str = ""

    @property
    def column_labels(self) -> dict[str, str]:
        return {**self.probes, **({MEAN_PROBE: "mean"} if self.has_mean else {})}


@dataclass(frozen=True)
class Paper:
    """A paper's `tables`. If some rows need a trained model, `learned_method` names the method of that model."""

    name: str
    citation: str
    tables: tuple[PaperTable, ...]
    learned_method: str | None = None


_GEI = TableRow("GEI", "gei:cda-paper", "gei")
_GENI = TableRow("GEnI", "geni:cda-paper", "geni")
_SECONDARY_SOURCES = "are implemented from descriptions in other papers"
_MIXED_GALLERY_CAVEAT = "The paper's description of the mixed gallery is ambiguous, so this split is an interpretation."

_CASIA_TABLE = PaperTable(
    number=1,
    title="CASIA-B",
    protocol="casia-b-side",
    required_data="CASIA-B, with its 090 view",
    layouts=("casia-b", "manifest"),
    probes={"nm": "normal", "bg": "bag", "cl": "coat"},
    rows=(TableRow("TM", "gei:direct", "gei:direct"), _GEI, _GENI),
)
_SOTON_SMALL_TABLE = PaperTable(
    number=3,
    title="SOTON small",
    protocol="soton-small",
    required_data="the small SOTON dataset",
    layouts=("soton-small", "manifest"),
    probes={"A": "normal", "B": "bag", "C": "coat"},
    rows=(_GEI, _GENI),
)
_BASHIR_TABLES = (
    _CASIA_TABLE,
    PaperTable(
        number=2,
        title="SOTON large",
        protocol="soton-large",
        required_data="the large SOTON dataset",
        layouts=("soton-large",),  # The protocol has no condition filter, so it would accept any manifest.
        probes={"A": "set A"},
        rows=(
            TableRow("MSI", "msi", "msi"),
            TableRow("Frieze", "frieze", "frieze"),
            TableRow("SVB Frieze", "svb-frieze", "svb-frieze"),
            _GEI,
            _GENI,
        ),
        caveat=f"MSI and the frieze patterns {_SECONDARY_SOURCES}.",
    ),
    _SOTON_SMALL_TABLE,
    PaperTable(
        number=4,
        title="USF HumanID",
        protocol="usf",
        required_data="a manifest of USF HumanID version 2.1",
        layouts=("manifest",),
        probes={probe: probe for probe in (*"ABCDEFGHIJKL", "total")},
        rows=(
            TableRow("Baseline", "sarkar", "sarkar"),
            TableRow("MSCT+SST", "msct-sst", "msct-sst"),
            _GEI,
            TableRow("HMM", "hmm", "hmm"),
            _GENI,
        ),
        caveat=f"The baseline, MSCT+SST and HMM {_SECONDARY_SOURCES}.",
    ),
    *(
        replace(
            table,
            number=5,
            title=f"{table.title}, mixed gallery",
            protocol=protocol,
            rows=(_GEI, _GENI),
            caveat=_MIXED_GALLERY_CAVEAT,
        )
        for table, protocol in ((_CASIA_TABLE, "casia-b-mixed"), (_SOTON_SMALL_TABLE, "soton-small-mixed"))
    ),
)

# (label, spec, published key, published rank-5 in Table 1, published rank-5 in Table 2)
_CASTRO_METHODS = (
    ("CNN-SM", "flow-cnn-paper:softmax", "flow-cnn:softmax", (100, 99.4, 98.7), (87.5, 90.6, 90.6)),
    ("CNN-SVM", "flow-cnn-paper", "flow-cnn", (100, 99.4, 99.4), (87.5, 78.1, 93.8)),
    ("CNN-NN+PCA256", "flow-cnn-paper:nn256", "flow-cnn:nn256", (99.7, 98.7, 97.7), (71.9, 65.6, 65.6)),
    ("CNN-NN+PCA128", "flow-cnn-paper:nn128", "flow-cnn:nn128", (100, 98.4, 97.1), (71.9, 65.6, 68.8)),
    ("CNN-NN+PCA064", "flow-cnn-paper:nn64", "flow-cnn:nn64", (100, 98.4, 96.4), (68.8, 62.5, 68.8)),
    ("PFM@80x60", "pfm-cuboid", "pfm-cuboid", (93.2, 91.3, 62.9), (84.4, 81.3, 75.0)),
    ("PFM@640x480", "pfm", "pfm", (99.7, 99.4, 99.4), (87.5, 87.5, 87.5)),
)
_COMPARISON_ROWS = (
    TableRow("SDL", "sdl", "sdl"),
    TableRow("GEI", "gei", "GEI (Hofmann 2014)"),
    *(TableRow(name.upper(), name, name) for name in ("seim", "gvi", "svim", "rsm", "pfm")),
    TableRow("CNN-SVM", "flow-cnn-paper", "flow-cnn"),
    TableRow("CNN-NN128", "flow-cnn-paper:nn128", "flow-cnn:nn128"),
)
_COMPARISON_CAVEAT = f"All methods except the CNN {_SECONDARY_SOURCES}."
_EXPERIMENT_A = PaperTable(
    number=1,
    title="Experiment A, clothing and carrying conditions",
    protocol="tum-gaid",
    required_data="TUM-GAID, with test-subjects.txt",
    layouts=("tum-gaid", "manifest"),
    probes={"N": "normal", "B": "backpack", "S": "shoes"},
    rows=tuple(TableRow(label, spec, key, {"rank5": rank5}) for label, spec, key, rank5, _ in _CASTRO_METHODS),
    metrics=("rank1", "rank5"),
    has_mean=True,
    caveat="The row PFM@640x480 uses flow windows of 120 rows, not the full resolution.",
)
_EXPERIMENT_B = replace(
    _EXPERIMENT_A,
    number=2,
    title="Experiment B, elapsed time",
    protocol="tum-gaid-time",
    required_data="TUM-GAID's second session, with test-subjects.txt",
    probes={"TN": "normal", "TB": "backpack", "TS": "shoes"},
    rows=tuple(TableRow(label, spec, key, {"rank5": rank5}) for label, spec, key, _, rank5 in _CASTRO_METHODS),
    caveat="The gallery is from the second session, as in the paper's text. The authors' code takes it from the first,"
    " which is harder: see evaluate --protocol tum-gaid-months.",
)
_CASTRO_TABLES = (
    _EXPERIMENT_A,
    _EXPERIMENT_B,
    replace(
        _EXPERIMENT_A,
        number=3,
        title="Comparison with other methods",
        rows=_COMPARISON_ROWS,
        metrics=("rank1",),
        caveat=_COMPARISON_CAVEAT,
    ),
    replace(
        _EXPERIMENT_B,
        number=3,
        title="Comparison with other methods, elapsed time",
        rows=_COMPARISON_ROWS,
        metrics=("rank1",),
        caveat=f"{_COMPARISON_CAVEAT} Published values are listed only for the methods of Table 2.",
    ),
    replace(
        _EXPERIMENT_A,
        number=4,
        title="Experiment C, gender",
        protocol="tum-gaid-gender",
        required_data="a manifest of TUM-GAID with a gender column (female, male), and test-subjects.txt",
        rows=(
            TableRow(
                "CNN+SVM", "flow-cnn:svm-paper", "flow-cnn", {"female": (78.4, 77.6, 76.7), "male": (95.4, 95.4, 96.4)}
            ),
            TableRow("Hofmann 2014", None, "Hofmann 2014"),
        ),
        metrics=("accuracy", "female", "male"),
        has_mean=False,
        caveat="'female' and 'male' are the diagonal of the confusion matrix, over the probes that have a walk."
        " The intervals are Wilson intervals over probes.",
    ),
)

PAPERS = {
    paper.name: paper
    for paper in (
        Paper("bashir-2009", "Bashir, Xiang and Gong 2009: Gait Recognition Using Gait Entropy Image", _BASHIR_TABLES),
        Paper(
            "castro-2016",
            "Castro, Marín-Jiménez, Guil and Pérez de la Blanca 2016:"
            " Automatic learning of gait signatures for people identification",
            _CASTRO_TABLES,
            learned_method="flow-cnn",
        ),
    )
}


def get_paper(name: str) -> Paper:
    """Return the paper called `name`, or raise `UsageError`."""
    if paper := PAPERS.get(name.lower()):
        return paper
    raise UsageError(name, "is not a paper name", f"use {' or '.join(PAPERS)}")
