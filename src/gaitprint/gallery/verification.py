"""One-to-one verification of two clips, without a gallery."""

from collections.abc import Sequence
from dataclasses import dataclass

from gaitprint.core.walk import NoWalkError, Walk
from gaitprint.gallery.sample_selection import find_subject_walks
from gaitprint.methods import MethodSpec, load_matcher_config
from gaitprint.methods.base import Method
from gaitprint.preprocessing.options import Reading
from gaitprint.preprocessing.sources import Clip, get_clip_name
from gaitprint.scoring.error_rates import DEFAULT_FAR, validate_far
from gaitprint.scoring.results import Verdict
from gaitprint.scoring.search_index import verify_embeddings
from gaitprint.utils.files import StrPath


@dataclass(frozen=True)
class Verification:
    """A `verdict` with the inputs that explain it. A clip without a usable walk leaves its walks empty.

    Attributes:
        reference_name: the name of the first clip, or the claimed subject ID if `is_claim` is true.
    """

    verdict: Verdict
    method: Method
    target_fmr: float
    reference_name: str
    probe_name: str
    reference_walks: Sequence[Walk] = ()
    probe_walks: Sequence[Walk] = ()
    is_claim: bool = False


def verify(
    first: Clip,
    second: Clip,
    *,
    method: MethodSpec | None = None,
    model: StrPath | None = None,
    far: float = DEFAULT_FAR,
    walk: int | tuple[int | None, int | None] | None = None,
    reading: Reading | None = None,
    insist: bool = False,
) -> Verdict:
    """Decide whether the single-subject clips `first` and `second` show the same subject, at the target FMR `far`.

    Args:
        walk: the number of the walk to use from both clips, or one number per clip. None uses all walks.
        insist: treat the walks of a clip as one subject's even if their clothing differs.
    """
    return compare_clips(
        first, second, method=method, model=model, far=far, walk=walk, reading=reading, insist=insist
    ).verdict


def compare_clips(
    first: Clip,
    second: Clip,
    *,
    method: MethodSpec | None = None,
    model: StrPath | None = None,
    far: float = DEFAULT_FAR,
    walk: int | tuple[int | None, int | None] | None = None,
    reading: Reading | None = None,
    insist: bool = False,
) -> Verification:
    """Return the result of `verify` together with the walks that it compared."""
    validate_far(far, 1)
    read_options = reading or Reading()
    config = load_matcher_config(method, model, device=read_options.device)
    read_options = read_options.match_method(config.flow_size, model)
    first_method = config.methods[0]
    clip_names = get_clip_name(first), get_clip_name(second)
    walks_by_clip = []
    failure_reason = None
    walk_numbers = walk if isinstance(walk, tuple) else (walk, walk)
    for clip, walk_number in zip((first, second), walk_numbers, strict=True):
        try:
            walks_by_clip.append(find_subject_walks(clip, read_options, walk_number, insist))
        except NoWalkError as error:
            failure_reason = str(error)
    if failure_reason:
        return Verification(Verdict(False, None, reason=failure_reason), first_method, far, *clip_names)

    first_walks, second_walks = walks_by_clip
    config.validate_flow_source(second_walks[0], first_walks[0].from_video)
    if {sample.digest for sample in first_walks} & {sample.digest for sample in second_walks}:
        message = f"contains a walk identical to one in {first_walks[0].source}, so the result is a self-match"
        read_options.note(second_walks[0].source, message)
    first_embeddings, second_embeddings = map(first_method.extract_signatures, walks_by_clip)
    verdict = verify_embeddings(first_method, first_embeddings, second_embeddings, far)
    return Verification(verdict, first_method, far, *clip_names, first_walks, second_walks)
