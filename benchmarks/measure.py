"""Measure the time and peak memory of a workload through each interface, and print a Markdown table. Linux only."""

import multiprocessing
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx

_CLI_COMMAND = [sys.executable, "-m", "gaitprint"]
_MAX_RUN_COUNT = 30
_TIME_BUDGET_S = 1.5
_HTTP_TIMEOUT_S = 600

type Workload = Callable[[], Any]


class Measurement(NamedTuple):
    """The run time of a workload. `peak_mb` is the peak resident memory of its largest process."""

    duration_s: float
    peak_mb: float | None = None


def measure_seconds(workload: Workload) -> float:
    """Return the minimum run time of `workload`, over as many runs as start within `_TIME_BUDGET_S`."""
    durations_s: list[float] = []
    while len(durations_s) < _MAX_RUN_COUNT and sum(durations_s) < _TIME_BUDGET_S:
        start_s = time.perf_counter()
        workload()
        durations_s.append(time.perf_counter() - start_s)
    return min(durations_s)


def measure_library(prepare: Callable[..., Workload], *arguments: object) -> Measurement:
    """Measure the workload that `prepare(*arguments)` returns, in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_measure_in_process, prepare, arguments).result()


def _measure_in_process(prepare: Callable[..., Workload], arguments: tuple[object, ...]) -> Measurement:
    return Measurement(measure_seconds(prepare(*arguments)), _read_peak_mb("self"))


def _read_peak_mb(pid: int | str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1e3


def measure_command(*arguments: object) -> Measurement:
    """Measure one run of the command line with `arguments`, including startup."""
    # A child inherits its parent's peak RSS, so the command is started from a small launcher process.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    output = subprocess.check_output([sys.executable, "-c", launcher, *_CLI_COMMAND, *map(str, arguments)])
    duration_s, peak_kb = map(float, output.split())
    return Measurement(duration_s, peak_kb / 1e3)


@contextmanager
def start_server(gallery_path: Path) -> Iterator[tuple[httpx.Client, int]]:
    """Serve `gallery_path` in a subprocess, and yield an authenticated client and the server's PID."""
    command = [*_CLI_COMMAND, "serve", gallery_path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            base_url, token = process.stdout.readline().split()[-1].split("/?token=")
            headers = {"authorization": f"Bearer {token}"}
            client = httpx.Client(base_url=base_url, headers=headers, timeout=_HTTP_TIMEOUT_S, trust_env=False)
            yield client, process.pid
        finally:
            process.send_signal(signal.SIGINT)


def measure_http(gallery_path: Path, route: str, clip: Path, **query: object) -> Measurement:
    """Measure a blocking POST of `clip` to `route` with the parameters in `query`."""
    body = clip.read_bytes()
    parameters = {"filename": clip.name, **query}
    with start_server(gallery_path) as (client, pid):

        def post_clip() -> None:
            client.post(route, params=parameters, content=body).raise_for_status()

        post_clip()  # warm-up: the first search also computes the gallery's threshold
        return Measurement(measure_seconds(post_clip), _read_peak_mb(pid))


def print_header() -> None:
    print("| job | ms | peak MB | ratio, in the same run |\n| --- | ---: | ---: | --- |")


def print_row(label: str, measurement: Measurement, **baselines_s: float) -> None:
    """Print `measurement` as a Markdown row, with its ratio to each of the durations in `baselines_s`."""
    duration_s, peak_mb = measurement
    ratios = "; ".join(
        f"{duration_s / baseline_s:.3g} x {name.replace('_', ' ')}" for name, baseline_s in baselines_s.items()
    )
    memory = "" if peak_mb is None else f"{peak_mb:.0f}"
    decimal_count = 1 if duration_s < 0.1 else 0
    print(f"| {label} | {1000 * duration_s:,.{decimal_count}f} | {memory} | {ratios} |", flush=True)


def compare_interfaces(
    feature: str,
    inputs: dict[str, Any],
    baselines: dict[str, Callable[[Any], float]],
    **interfaces: Callable[[Any], Measurement],
) -> None:
    """Print a row for each of `interfaces` on each of `inputs`, of which the second must be ten times the first."""
    baselines_by_input = {
        label: {name: time_baseline(value) for name, time_baseline in baselines.items()}
        for label, value in inputs.items()
    }
    for interface, measure_input in interfaces.items():
        previous_duration_s = 0.0
        for index, (label, value) in enumerate(inputs.items()):
            measurement = measure_input(value)
            scaling_baseline = {"a_tenth": previous_duration_s} if index == 1 else {}
            print_row(f"{feature}, {interface}, {label}", measurement, **baselines_by_input[label], **scaling_baseline)
            previous_duration_s = measurement.duration_s
