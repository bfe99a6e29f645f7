"""Decide whether two clips show the same person: from the clips, and from embeddings that could have been stored.

Usage: python examples/compare_clips.py CLIP CLIP
"""

import sys

import gaitprint


def compare_clips(first_path: str, second_path: str) -> None:
    verdict = gaitprint.verify(first_path, second_path)
    if verdict.score is None:
        sys.exit(verdict.reason)
    print(f"clips: same={verdict.same}, chance={verdict.chance:.2g}")

    method = gaitprint.load_method()
    first, second = (
        method.encode(walk for walk in gaitprint.find_walks(path) if gaitprint.assess(walk).usable)
        for path in (first_path, second_path)
    )
    verdict = gaitprint.compare_embeddings(first, second, method.fingerprint)
    print(f"embeddings: same={verdict.same}, chance={verdict.chance:.2g}")


if __name__ == "__main__":
    compare_clips(*sys.argv[1:])
