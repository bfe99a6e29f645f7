"""Identification and verification of saved embeddings, such as the output of `encode`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gaitprint.errors import InputError, UsageError
from gaitprint.gallery.identification import EMPTY_GALLERY_REASON, AnyIndex, SearchOptions
from gaitprint.methods import DEFAULT_METHOD, MethodSpec, load_matcher_config
from gaitprint.methods.base import Method
from gaitprint.methods.classifiers import average_descriptors
from gaitprint.methods.custom import CustomMethod
from gaitprint.scoring.error_rates import DEFAULT_FAR, validate_far
from gaitprint.scoring.results import Candidate, Verdict, format_answer, select_possible_name
from gaitprint.scoring.search_index import SearchIndex, verify_embeddings
from gaitprint.utils.files import StrPath

type Fingerprint = str | np.ndarray
"""`Method.fingerprint`, or the 0-dimensional array in which `numpy.load` returns it."""


@dataclass(frozen=True)
class EmbeddingMatch:
    """The identification result for one embedding. The attributes are those of `Match` that need no walk."""

    name: str | None = None
    possibly: str | None = None
    chance: float | None = None
    candidates: tuple[Candidate, ...] = ()
    score: float | None = None
    likeness: float | None = None
    threshold: float | None = None
    reason: str | None = None

    @property
    def answer(self) -> str:
        """The decision as display text: 'ada', 'possibly ada' or 'unknown'."""
        return format_answer(self.name, self.possibly)


def search_embeddings(
    index: AnyIndex | None, method: Method, embeddings: ArrayLike, fingerprint: Fingerprint, options: SearchOptions
) -> list[EmbeddingMatch]:
    """Search `index`, whose first method is `method`, for each row of `embeddings` as a separate walk."""
    _validate_fingerprint(fingerprint, method)
    if isinstance(index, SearchIndex):
        dimension: int | None = index.cosine_scorer.get_embeddings(np.zeros(1, int)).shape[1]
    else:
        dimension = _get_network_dimension(method)
    rows = _validate_embeddings(embeddings, "embeddings", dimension)
    if index is None:
        return [EmbeddingMatch(reason=EMPTY_GALLERY_REASON) for _ in rows]
    return [_search_embedding(index, row[None], options) for row in rows]


def compare_embeddings(
    first: ArrayLike,
    second: ArrayLike,
    fingerprint: Fingerprint,
    method: MethodSpec | None = None,
    model: StrPath | None = None,
    far: float = DEFAULT_FAR,
) -> Verdict:
    """Decide whether `first` and `second` belong to the same subject at the target FMR `far`, as `verify` does.

    Args:
        first: one embedding, shape (dimension,), or those of several walks of one subject, (walk_count, dimension).
        fingerprint: that of the model that computed the embeddings. It must be that of `method` and `model`.
    """
    validate_far(far, 1)
    loaded_method = load_matcher_config(method, model).methods[0]
    _validate_fingerprint(fingerprint, loaded_method)
    first_rows = _validate_embeddings(first, "first", _get_network_dimension(loaded_method), min_count=1)
    second_rows = _validate_embeddings(second, "second", first_rows.shape[1], min_count=1)
    return verify_embeddings(loaded_method, first_rows, second_rows, far)


def _search_embedding(index: AnyIndex, probe: np.ndarray, options: SearchOptions) -> EmbeddingMatch:
    """Search for `probe`, shape (1, dimension). The gallery's classifier ranks it if it is a valid descriptor."""
    method, *fused_methods = index.config.methods
    if method.signature is average_descriptors and not fused_methods:
        result = index.identify([(probe,)], options.max_candidates, options.target_fpir)
    else:
        result = index.identify_embeddings(probe, options.max_candidates, options.target_fpir)
    top_candidate = result.candidates[0]
    name = top_candidate.name if options.is_closed_set else result.subject_id
    return EmbeddingMatch(
        name=name,
        possibly=None if name else select_possible_name(top_candidate.name, result.estimated_fpir),
        chance=result.estimated_fpir,
        candidates=result.candidates,
        score=top_candidate.score,
        likeness=result.similarity,
        threshold=result.threshold,
        reason=None if name else result.rejection_reason,
    )


def _get_network_dimension(method: Method) -> int | None:
    """Return the dimension of the embeddings of `method` if its network declares it."""
    dimension = method.network.output_shape[-1] if method.network and method.name == DEFAULT_METHOD else None
    return dimension if isinstance(dimension, int) else None


def _validate_fingerprint(fingerprint: Fingerprint, method: Method) -> None:
    if not method.encodes_signatures:
        raise UsageError(method.name, "has embeddings that are comparable only within one call", "pass clips instead")
    # The fingerprint of a Python function ends in a random part, so only its name can be checked.
    is_same_function = isinstance(method, CustomMethod) and str(fingerprint).startswith(f"{method.calibration_key}/")
    if str(fingerprint) != method.fingerprint and not is_same_function:
        cause = f"expected {method.fingerprint}, got {str(fingerprint)!r:.80}: embeddings of another model"
        raise InputError("fingerprint", cause, "use the model that computed them, or encode the clips again")


def _validate_embeddings(embeddings: ArrayLike, name: str, dimension: int | None, min_count: int = 0) -> np.ndarray:
    """Return `embeddings`, the argument `name`, as float32 of shape (count, `dimension`), or raise `InputError`."""
    size = dimension or "dimension"
    expected = f"floats of shape ({size},) or (n, {size})"
    remedy = "pass the signatures array that encode saves"
    try:
        array = np.asarray(embeddings)
    except (ValueError, TypeError) as error:
        raise InputError(name, f"expected {expected}, got rows that do not form an array", remedy) from error
    if array.shape in ((0,), (0, 0)) and not min_count:
        return np.empty((0, 0), np.float32)
    rows = np.atleast_2d(array)
    has_valid_shape = array.ndim in (1, 2) and len(rows) >= min_count and dimension in (None, rows.shape[1])
    if array.dtype.kind != "f" or not has_valid_shape:
        raise InputError(name, f"expected {expected}, got {array.dtype} {array.shape}", remedy)
    with np.errstate(over="ignore"):
        rows = rows.astype(np.float32)
        norms = np.linalg.norm(rows, axis=1)
    if len(invalid_indices := np.flatnonzero(~np.isfinite(norms) | (norms == 0))):
        cause = f"expected finite, nonzero rows, got NaN, infinity or only zeros in row {invalid_indices[0]}"
        raise InputError(name, cause, remedy)
    return rows
