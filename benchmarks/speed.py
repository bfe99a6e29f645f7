"""Time and memory of each feature: python -m benchmarks.speed [SUITE...] [--video FILE]... [--silhouettes DIRECTORY]

Inputs are synthetic, apart from those passed as options. Suites: targets, formats, start, video, footage,
methods, search, datasets, grouping, networks, training, load, hour, million and alternative.
"""

import argparse
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import baselines, calls, inputs, video, video_inputs
from benchmarks.calls import make_output_path
from benchmarks.measure import (
    Measurement,
    compare_interfaces,
    measure_command,
    measure_http,
    measure_library,
    measure_seconds,
    print_header,
    print_row,
    start_server,
)
from benchmarks.video_inputs import SIZE_720P, SIZE_1080P
from gaitprint import Gallery, load_method
from gaitprint.methods import CLASSICAL_METHODS

_COMMAND_RUN_COUNT = 3
_CONCURRENT_UPLOAD_COUNT = 20
_LOAD_TIMEOUT_S = 600
_DECODING_BASELINE = {"decoding": baselines.time_video_decoding}


def _measure_fastest_run(*arguments: object) -> Measurement:
    return min(measure_command(*arguments) for _ in range(_COMMAND_RUN_COUNT))


def _compare_identification(feature: str, gallery_path: Path, clips: dict[str, Path], timers: dict) -> None:
    """Print the times to identify `clips` in `gallery_path` through all three interfaces, relative to `timers`."""
    compare_interfaces(
        feature,
        clips,
        timers,
        library=partial(measure_library, calls.prepare_identify, gallery_path),
        command=partial(measure_command, "identify", gallery_path),
        HTTP=partial(measure_http, gallery_path, "/api/identify"),
    )


@dataclass(frozen=True)
class SpeedBenchmark:
    """The benchmark suites. `videos` and `silhouettes` are optional real inputs.

    Generated clips are cached in `clip_directory`, and `root` receives the other generated files.
    """

    root: Path
    clip_directory: Path
    videos: list[Path]
    silhouettes: Path | None

    def measure_video_targets(self) -> None:
        video.measure_targets(self.clip_directory, inputs.create_gallery(self.root))

    def measure_video_formats(self) -> None:
        video.measure_formats(self.clip_directory, inputs.create_gallery(self.root))

    def measure_video_alternative(self) -> None:
        video.measure_alternative(self.clip_directory, inputs.create_gallery(self.root))

    def measure_startup(self) -> None:
        print_row("--help", _measure_fastest_run("--help"))
        gallery_path = inputs.create_gallery(self.root)
        clip = video_inputs.write_single_subject_clip(self.clip_directory, (320, 240), 4)
        print_row("identify, command, 4 s at 320x240", _measure_fastest_run("identify", gallery_path, clip))

    def measure_video_features(self) -> None:
        gallery_path = inputs.create_gallery(self.root)
        subject_id = f"p{video_inputs.SUBJECT_INDEX}"
        short_clip = video_inputs.write_single_subject_clip(self.clip_directory, SIZE_720P)
        clips = {"6 s of 720p": short_clip, "60 s": video_inputs.write_repeated_clip(short_clip, 10)}
        extra_clips = {"6 s of 1080p": video_inputs.write_single_subject_clip(self.clip_directory, SIZE_1080P)}
        extra_clips |= {path.name: path for path in self.videos}
        compare_interfaces("read", clips, _DECODING_BASELINE, library=partial(measure_library, calls.prepare_read))
        compare_interfaces(
            "find walks",
            clips,
            _DECODING_BASELINE,
            library=partial(measure_library, calls.prepare_find_walks),
            command=partial(measure_command, "inspect"),
        )
        compare_interfaces(
            "enroll",
            clips,
            _DECODING_BASELINE,
            library=partial(measure_library, calls.prepare_enroll, self.root),
            command=lambda clip: measure_command("enroll", make_output_path(self.root), "ada", clip),
            HTTP=lambda clip: measure_http(self._create_empty_gallery(), "/api/enroll", clip, name="ada"),
        )
        timers = _DECODING_BASELINE | {"a_MOG2_loop": baselines.time_mog2_loop}
        _compare_identification("identify", gallery_path, clips | extra_clips, timers)
        compare_interfaces(
            "verify",
            clips,
            _DECODING_BASELINE,
            library=partial(measure_library, calls.prepare_verify, gallery_path, subject_id),
            command=partial(measure_command, "verify", "--gallery", gallery_path, "--name", subject_id),
            HTTP=partial(measure_http, gallery_path, "/api/verify", name=subject_id),
        )
        compare_interfaces(
            "identify and render",
            clips,
            {"transcoding": baselines.time_transcoding},
            library=partial(measure_library, calls.prepare_render, gallery_path),
            command=partial(measure_command, "identify", "--render", self.root / "out.mp4", gallery_path),
            HTTP=partial(measure_http, gallery_path, "/api/identify", render=True),
        )

    def measure_complex_scenes(self) -> None:
        gallery_path = inputs.create_gallery(self.root)
        clips = {
            "two subjects and three bystanders": video_inputs.write_bystander_clip(self.clip_directory),
            "a moving camera": video_inputs.write_moving_camera_clip(self.clip_directory),
        }
        timers = _DECODING_BASELINE | {"its_duration": lambda _: video_inputs.DURATION_S}
        for label, clip in clips.items():
            _compare_identification("identify", gallery_path, {f"{label}, 6 s of 720p": clip}, timers)

    def measure_methods(self) -> None:
        """Measure each method on identifying saved walks of 80 frames in a gallery of ten subjects."""
        walks = [inputs.make_walk(index % 10, 2 + index // 10) for index in range(30)]
        walk_files = {
            f"{count} walks": inputs.write_walks(self.root / f"{count}.walk", walks[:count]) for count in (3, 30)
        }
        flow_model_path = self.root / "flow.onnx"
        dataset_path = inputs.write_mask_dataset(self.root, 4)
        measure_command("train", dataset_path, "--method", "flow-cnn", "--steps", 4, "--out", flow_model_path)
        timers = {"averaging": baselines.time_silhouette_averaging}
        for method in ["stridenet", *CLASSICAL_METHODS, "flow-cnn"]:
            gallery_path = inputs.create_gallery(self.root, method, flow_model_path if method == "flow-cnn" else None)
            _compare_identification(method, gallery_path, walk_files, timers)

    def measure_search(self, walk_counts: tuple[int, ...] = (10_000, 100_000)) -> None:
        """Measure identifying one saved walk in galleries of `walk_counts` walks. The command also loads them."""
        probe = self._write_probe()
        embedding_size = len(load_method().encode(inputs.make_walk(0)))
        galleries = {count: inputs.create_random_gallery(self.root, count) for count in walk_counts}
        counts_by_label = {f"{count:,} walks": count for count in walk_counts}
        compare_interfaces(
            "search",
            counts_by_label,
            {"a_product": partial(baselines.time_matrix_vector_product, column_count=embedding_size)},
            library=lambda count: measure_library(calls.prepare_identify, galleries[count], probe),
            command=lambda count: measure_command("identify", galleries[count], probe),
            HTTP=lambda count: measure_http(galleries[count], "/api/identify", probe),
        )
        compare_interfaces(
            "enroll one more",
            counts_by_label,
            {},
            command=lambda count: measure_command("enroll", galleries[count], "new", probe),
        )
        for gallery_path in galleries.values():
            gallery_path.unlink()

    def measure_million_walk_search(self) -> None:
        measurement = _measure_fastest_run("identify", inputs.create_gallery(self.root), self._write_probe())
        print_row("search, command, 20 walks", measurement)
        self.measure_search((1_000_000,))

    def measure_dataset_features(self) -> None:
        datasets = {
            f"{inputs.MASK_TAKE_COUNT * subject_count} directories": inputs.write_mask_dataset(self.root, subject_count)
            for subject_count in (4, 40)
        }
        real_datasets = {self.silhouettes.name: self.silhouettes} if self.silhouettes else {}
        timers = {"decoding": baselines.time_image_decoding}
        compare_interfaces(
            "extract",
            datasets | real_datasets,
            timers | {"a_naive_loop": baselines.time_naive_extraction},
            library=partial(measure_library, calls.prepare_extract, self.root),
            command=lambda path: measure_command("extract", path, make_output_path(self.root)),
        )
        compare_interfaces(
            "enroll a dataset",
            datasets,
            timers,
            library=partial(measure_library, calls.prepare_enroll_from, self.root),
            command=lambda path: measure_command("enroll", make_output_path(self.root), "--from", path),
        )
        compare_interfaces(
            "evaluate",
            datasets,
            timers,
            library=partial(measure_library, calls.prepare_evaluate),
            command=partial(measure_command, "evaluate"),
        )

    def measure_clustering(self) -> None:
        cohorts = {
            f"{inputs.COHORT_TAKE_COUNT * subject_count} saved walks": inputs.write_cohort(self.root, subject_count)
            for subject_count in (10, 100)
        }
        gallery_path = shutil.copy(inputs.create_gallery(self.root), self.root / "calibrated.gait")
        compare_interfaces(
            "group",
            cohorts,
            {},
            library=partial(measure_library, calls.prepare_group),
            command=lambda path: measure_command("group", *path.glob("*/*.walk")),
        )
        compare_interfaces("find", cohorts, {}, library=partial(measure_library, calls.prepare_find))
        compare_interfaces(
            "calibrate",
            cohorts,
            {},
            library=partial(measure_library, calls.prepare_calibrate, gallery_path),
            command=partial(measure_command, "calibrate", gallery_path, "--from"),
        )

    def measure_networks(self) -> None:
        from benchmarks import networks

        networks.benchmark_stridenet(inputs.make_walk(0))
        networks.benchmark_flow_cnn()

    def measure_training(self) -> None:
        from benchmarks import networks

        dataset_path = inputs.write_mask_dataset(self.root, 16)
        step_duration_s = networks.time_float32_training_step()
        compare_interfaces(
            "train",
            {f"{step_count} steps": step_count for step_count in (6, 60)},
            {"float32_steps": lambda step_count: step_count * step_duration_s},
            library=partial(measure_library, calls.prepare_train, dataset_path),
            command=lambda step_count: measure_command(
                "train", dataset_path, "--out", make_output_path(self.root), "--steps", step_count, "--held-out", 0
            ),
        )

    def measure_latency_under_load(self) -> None:
        body = video_inputs.write_single_subject_clip(self.clip_directory, SIZE_720P).read_bytes()
        gallery_path = inputs.create_gallery(self.root)
        latencies_s = []
        with start_server(gallery_path) as (client, _), ThreadPoolExecutor(_CONCURRENT_UPLOAD_COUNT) as executor:
            idle_latency_s = measure_seconds(partial(client.get, "/"))
            uploads = [
                executor.submit(client.post, "/api/identify", content=body) for _ in range(_CONCURRENT_UPLOAD_COUNT)
            ]
            deadline_s = time.monotonic() + _LOAD_TIMEOUT_S
            while not all(upload.done() for upload in uploads):
                if time.monotonic() > deadline_s:
                    raise TimeoutError(f"the uploads did not finish within {_LOAD_TIMEOUT_S} s")
                latencies_s.append(client.get("/").elapsed.total_seconds())
        label = f"the page during {_CONCURRENT_UPLOAD_COUNT} uploads, slowest response"
        print_row(label, Measurement(max(latencies_s)), when_idle=idle_latency_s)

    def measure_long_video(self) -> None:
        clips = {
            f"{2 * count} minutes of 720p, 5% with a subject": video_inputs.write_sparse_clip(
                self.clip_directory, count
            )
            for count in (3, 30)
        }
        measure_identification = partial(measure_command, "identify", inputs.create_gallery(self.root))
        compare_interfaces("identify", clips, _DECODING_BASELINE, command=measure_identification)

    def _create_empty_gallery(self) -> Path:
        path = make_output_path(self.root)
        Gallery.open(path, create=True).close()
        return path

    def _write_probe(self) -> Path:
        return inputs.write_walks(self.root / "probe.walk", [inputs.make_walk(3, 3)])


_SUITES = {
    "targets": SpeedBenchmark.measure_video_targets,
    "formats": SpeedBenchmark.measure_video_formats,
    "start": SpeedBenchmark.measure_startup,
    "video": SpeedBenchmark.measure_video_features,
    "footage": SpeedBenchmark.measure_complex_scenes,
    "methods": SpeedBenchmark.measure_methods,
    "search": SpeedBenchmark.measure_search,
    "datasets": SpeedBenchmark.measure_dataset_features,
    "grouping": SpeedBenchmark.measure_clustering,
    "networks": SpeedBenchmark.measure_networks,
    "training": SpeedBenchmark.measure_training,
    "load": SpeedBenchmark.measure_latency_under_load,
    "hour": SpeedBenchmark.measure_long_video,
    "million": SpeedBenchmark.measure_million_walk_search,
    "alternative": SpeedBenchmark.measure_video_alternative,  # last, because it fails without a network
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(_SUITES))
    parser.add_argument("--video", type=Path, action="append", default=[])
    parser.add_argument("--silhouettes", type=Path)
    parser.add_argument("--cache", type=Path, help="a directory that keeps the generated clips between runs")
    arguments = parser.parse_args()
    print_header()
    with tempfile.TemporaryDirectory() as directory:
        clip_directory = arguments.cache or Path(directory)
        clip_directory.mkdir(parents=True, exist_ok=True)
        benchmark = SpeedBenchmark(Path(directory), clip_directory, arguments.video, arguments.silhouettes)
        for suite_name in arguments.suites:
            _SUITES[suite_name](benchmark)
