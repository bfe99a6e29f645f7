"""Open-set identification with unfavorable cohorts.

Usage: python -m benchmarks.cohort CASIA_B CASIA_C KTH [CHECK...]

Each path is a dataset, or the output of `gaitprint extract` for it. `gaitprint evaluate --cohort` measures the plain
cases. For speed, the rates here omit the rejection of ambiguous matches, which can only lower them.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from benchmarks.naming import SHAPE_DISTORTIONS, distort_walk, load_usable_walks
from gaitprint import Walk
from gaitprint.datasets.entries import Entry
from gaitprint.methods import load_method
from gaitprint.scoring.backend import ScoreBackend
from gaitprint.scoring.cohort import Cohort
from gaitprint.scoring.error_rates import DEFAULT_FAR, compute_z_threshold
from gaitprint.utils.linalg import l2_normalize

_METHOD = load_method()
_GALLERY = "gallery"
_UNPROBED = "unprobed"
_TRIAL_COUNTS = {1: 24, 5: 10, 25: 3}
"""By the number of enrolled subjects."""
_POPULATION_COUNT = 14
_FOREIGN_WALK_COUNT = 140
_REGULAR_COUNT = 2
_REGULAR_WALK_RATIO = 20
_REGULAR_WINDOW_FRACTION = 0.75


@dataclass(frozen=True, eq=False)
class Site:
    """The `walks` of one camera, with the embedding, the subject and the probe set (or `_GALLERY`) of each."""

    walks: Sequence[Walk]
    embeddings: np.ndarray
    subject_ids: np.ndarray
    set_names: np.ndarray

    @classmethod
    def from_walks(cls, walks: Mapping[Entry, Walk], get_set_name: Callable[[Entry], str]) -> Site:
        subject_ids, set_names = np.array([(entry.name, get_set_name(entry)) for entry in walks]).T
        return cls(list(walks.values()), _METHOD.encode(walks.values()), subject_ids, set_names)

    def list_probe_sets(self) -> list[str]:
        return sorted(set(self.set_names.tolist()) - {_GALLERY, _UNPROBED})

    def list_subject_ids(self) -> list[str]:
        return sorted(set(self.subject_ids[self.set_names == _GALLERY].tolist()))


@dataclass(frozen=True)
class Scenario:
    """A variation of the protocol of `evaluate --cohort`.

    Attributes:
        foreign_embeddings: walks of another camera, which are added to the cohort.
        has_earlier_walks: the cohort has each enrolled subject's first walk of the probe set, which is not probed.
        regular_embeddings: further walks by subject. Each trial enrolls one of these subjects and adds their walks.
        first_subject_site: if set, the source of the impostors and of the first enrolled subject's walks.
    """

    enrolled_count: int = 5
    population_count: int = _POPULATION_COUNT
    foreign_embeddings: Sequence[np.ndarray] = ()
    has_earlier_walks: bool = False
    regular_embeddings: Mapping[str, np.ndarray] = field(default_factory=dict)
    first_subject_site: Site | None = None


def identify_probes(enrolled: Mapping[str, np.ndarray], cohort: Cohort | None, probes: np.ndarray) -> np.ndarray:
    """Return the subject ID that each of `probes` is identified as, or ''."""
    backend = ScoreBackend.create(_METHOD, cohort, enrolled)
    similarities = [(l2_normalize(probes) @ l2_normalize(references).T).max(axis=1) for references in enrolled.values()]
    best_indices = np.argmax(similarities, axis=0)
    predicted_ids = np.full(len(probes), "", object)
    for index, (subject_id, references) in enumerate(enrolled.items()):
        if len(probe_indices := np.flatnonzero(best_indices == index)):
            z_scores = backend.compare(list(probes[probe_indices, None]), [references], subject_id).z_scores[:, 0]
            predicted_ids[probe_indices[z_scores >= compute_z_threshold(DEFAULT_FAR, len(enrolled))]] = subject_id
    return predicted_ids


def run_trial(site: Site, scenario: Scenario, set_name: str, rng: np.random.Generator) -> np.ndarray:
    """Return the counts of identified and of all probes, mated and non-mated, without and with the cohort."""
    subject_ids = rng.permutation(site.list_subject_ids()).tolist()
    extra_embeddings = list(scenario.foreign_embeddings)
    if scenario.regular_embeddings:
        regular_id = str(rng.choice(list(scenario.regular_embeddings)))
        subject_ids.sort(key=lambda subject_id: subject_id != regular_id)
        extra_embeddings += list(scenario.regular_embeddings[regular_id])
    enrolled_ids = subject_ids[: scenario.enrolled_count]
    is_enrolled, is_probe = np.isin(site.subject_ids, enrolled_ids), site.set_names == set_name
    is_in_population = np.isin(site.subject_ids, subject_ids[: scenario.population_count])
    if scenario.has_earlier_walks:
        first_indices = np.unique(site.subject_ids[is_probe & is_enrolled], return_index=True)[1]
        is_probe[np.flatnonzero(is_probe & is_enrolled)[first_indices]] = False
    is_reference = is_enrolled & (site.set_names == _GALLERY)
    unlabeled = [*site.embeddings[is_in_population & ~is_reference & ~(is_enrolled & is_probe)], *extra_embeddings]

    probe_embeddings = (scenario.first_subject_site or site).embeddings
    enrolled = {
        subject_id: (site.embeddings if index else probe_embeddings)[is_reference & (site.subject_ids == subject_id)]
        for index, subject_id in enumerate(enrolled_ids)
    }
    is_probe &= is_enrolled | ~is_in_population
    is_mated = is_enrolled[is_probe]
    counts = []
    for cohort in (None, Cohort.from_embeddings(_METHOD, np.array(unlabeled))):
        predicted_ids = identify_probes(enrolled, cohort, probe_embeddings[is_probe])
        mated_counts = np.sum(predicted_ids == site.subject_ids[is_probe]), is_mated.sum()
        counts.append([mated_counts, (np.sum(predicted_ids[~is_mated] != ""), np.sum(~is_mated))])
    return np.array(counts)


def report_scenario(label: str, site: Site, scenario: Scenario) -> None:
    """Print each probe set's percentages of mated and (non-mated) probes identified, without -> with the cohort."""
    cells = []
    for set_name in site.list_probe_sets():
        rng = np.random.default_rng(0)
        counts = sum(run_trial(site, scenario, set_name, rng) for _ in range(_TRIAL_COUNTS[scenario.enrolled_count]))
        (old_tpir, old_fpir), (tpir, fpir) = 100 * counts[..., 0] / counts[..., 1]
        cells.append(f"{set_name} {old_tpir:.0f}->{tpir:.0f} ({old_fpir:.1f}->{fpir:.1f})")
    print(label, *cells, sep=" | ", flush=True)


def sample_regulars(site: Site, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return, for a few subjects, the embeddings of many random windows of the walks that they are enrolled with."""
    embeddings = {}
    for subject_id in site.list_subject_ids()[:_REGULAR_COUNT]:
        is_subject = site.subject_ids == subject_id
        windows = []
        for index in rng.choice(
            np.flatnonzero(is_subject & (site.set_names == _GALLERY)), _REGULAR_WALK_RATIO * is_subject.sum()
        ):
            walk = site.walks[index]
            frame_count = round(_REGULAR_WINDOW_FRACTION * walk.frames)
            frames = slice(start := rng.integers(walk.frames - frame_count + 1), start + frame_count)
            windows.append(Walk(walk.silhouettes[frames], walk.times_s[frames]))
        embeddings[subject_id] = _METHOD.encode(windows)
    return embeddings


def report_cohorts(sites: Mapping[str, Site]) -> None:
    rng = np.random.default_rng(0)
    for (name, site), other_site in zip(sites.items(), np.roll(list(sites.values()), -1), strict=True):
        foreign = list(rng.permutation(other_site.embeddings)[:_FOREIGN_WALK_COUNT])
        scenarios = {
            "14 subjects": Scenario(),
            "5 subjects": Scenario(population_count=5),
            "40 subjects": Scenario(population_count=40),
            "another camera": Scenario(population_count=0, foreign_embeddings=foreign),
            "two cameras": Scenario(foreign_embeddings=foreign),
            "earlier walks": Scenario(has_earlier_walks=True),
            "a regular": Scenario(regular_embeddings=sample_regulars(site, rng)),
            "1 enrolled": Scenario(enrolled_count=1),
            "1 enrolled, another camera": Scenario(1, population_count=0, foreign_embeddings=foreign),
            "25 enrolled": Scenario(enrolled_count=25, population_count=30),
        }
        for label, scenario in scenarios.items():
            if scenario.population_count < len(site.list_subject_ids()):
                report_scenario(f"{name}, {label}", site, scenario)


def report_distortions(site: Site) -> None:
    """Distort the walks of every subject at `site`, or only those of the impostors and of one enrolled subject."""
    for name, distortion in SHAPE_DISTORTIONS.items():
        walks = [distort_walk(walk, distortion) for walk in site.walks]
        distorted_site = Site(walks, _METHOD.encode(walks), site.subject_ids, site.set_names)
        for enrolled_count, population_count in ((1, 20), (5, 20), (25, 30)):
            scenario = partial(Scenario, enrolled_count, population_count)
            report_scenario(f"{name}, everyone, {enrolled_count} enrolled", distorted_site, scenario())
            report_scenario(
                f"{name}, one, {enrolled_count} enrolled", site, scenario(first_subject_site=distorted_site)
            )


def load_casia_b(path: str) -> Site:
    walks = load_usable_walks(path, people="100..124", view="090", condition="[nbc]*-0[1256]")
    walks = walks | load_usable_walks(path, people="100..124", view="054", condition="nm-0[56]")
    return Site.from_walks(
        walks,
        lambda entry: _GALLERY if entry.condition in ("nm-01", "nm-02") else f"{entry.condition[:2]}-{entry.view}",
    )


def load_casia_c(path: str, condition: str = "*") -> Site:
    walks = load_usable_walks(path, condition=condition)
    return Site.from_walks(
        walks, lambda entry: _GALLERY if entry.condition in ("fn00", "fn01") else entry.condition[:2]
    )


def load_kth(path: str) -> Site:
    def get_set_name(entry: Entry) -> str:
        return _GALLERY if entry.condition == "d1" and entry.labels["pass"] in ("1", "2") else entry.condition

    return Site.from_walks(load_usable_walks(path, condition="d[134]"), get_set_name)


def load_kth_directions(path: str) -> Site:
    """Enroll one pass, and probe the other passes of its clip by whether they go the same way."""
    walks = load_usable_walks(path, condition="d[134]")
    mirrored_by_subject = {
        entry.name: walk.mirrored
        for entry, walk in walks.items()
        if (entry.condition, entry.labels["pass"]) == ("d1", "1")
    }

    def get_set_name(entry: Entry) -> str:
        if entry.condition != "d1":
            return _UNPROBED
        if entry.labels["pass"] == "1":
            return _GALLERY
        return "same way" if walks[entry].mirrored == mirrored_by_subject.get(entry.name) else "other way"

    return Site.from_walks(walks, get_set_name)


if __name__ == "__main__":
    casia_b, casia_c, kth, *check_names = sys.argv[1:]
    checks = {
        "cohorts": lambda: report_cohorts(
            {"CASIA-C": load_casia_c(casia_c), "CASIA-B": load_casia_b(casia_b), "KTH": load_kth(kth)}
        ),
        "directions": lambda: report_scenario("KTH", load_kth_directions(kth), Scenario()),
        "distortions": lambda: report_distortions(load_casia_c(casia_c, "fn0[012]")),
    }
    for check_name in check_names or checks:
        checks[check_name]()
