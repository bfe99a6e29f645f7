"""`identify` accounts for every input: a stream that a signal ends, and clips without a result."""

import json
import signal
import subprocess
import sys

import av
import pytest

TIMEOUT_S = 120
PIPE_CAPACITY_BYTES = 1 << 16


def remux_to_transport_stream(input_path, output_path):
    with av.open(str(input_path)) as source, av.open(str(output_path), "w", format="mpegts") as destination:
        stream = destination.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                destination.mux(packet)
    return output_path.read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="requires POSIX signals and Linux pipe sizes")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_stream_and_reports_pending_walk(gallery, clips, tmp_path, signal_number):
    null_packet = b"\x47\x1f\xff\x10".ljust(188, b"\xff")
    padding = null_packet * (2 * PIPE_CAPACITY_BYTES // len(null_packet))
    video = remux_to_transport_stream(clips["p0"], tmp_path / "p0.ts")
    command = [sys.executable, "-m", "gaitprint", "identify", gallery.path, "-", "--json"]
    with subprocess.Popen(
        [*command, "--report", tmp_path / "report.html"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores SIGINT
    ) as process:
        try:
            process.stdin.write(video + padding)  # returns only after the process has read `video`
            process.stdin.flush()
            process.send_signal(signal_number)
            assert process.wait(TIMEOUT_S) == 128 + signal_number  # the pipe is still open
        finally:
            process.kill()
        records = [json.loads(line) for line in process.stdout]
    assert [(record["source"], record["walk"]) for record in records] == [("-", 1)]
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("extra_arguments", [(), ("--one-person",)])
def test_include_failed_adds_line_per_clip_without_result(run_cli, gallery, clips, dataset_directory, extra_arguments):
    paths = ["missing.mp4", str(clips["nobody"]), str(dataset_directory / "p0/take3.pkl")]
    arguments = "identify", gallery.path, *paths, "--json", *extra_arguments
    missing, empty, walk = run_cli(*arguments, "--include-failed", exit_code=1).records
    assert [(record["source"], record["status"], record["walk"]) for record in (missing, empty)] == [
        (paths[0], "error", None),
        (paths[1], "no_walk", None),
    ]
    assert missing["reason"].startswith("cannot be read")
    assert run_cli(*arguments, exit_code=1).records == [walk]
