import subprocess
import sys


def test_documented_submodules_are_attributes_after_importing_package():
    code = """
import gaitprint
gaitprint.transfer.enroll_from, gaitprint.evaluation.metrics.cmc
assert not any(hasattr(gaitprint, name) for name in ("missing", "__main__", "missing.child"))
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
