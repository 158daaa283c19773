"""The cache of decoded frames and the index, on videos that FFmpeg makes up."""

import json
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .results import Figures

Run = Callable[..., str]
FFMPEG = ("ffmpeg", "-nostdin", "-loglevel", "error")
LARGE_VIDEOS, SMALL_VIDEOS, BATCHES = 8, 10_000, 200


def make_video(run: Run, file: Path, size: str, frames: int, seed: int) -> None:
    """A moving pattern with grain, at x264's default quality and distance between key frames."""
    file.parent.mkdir(parents=True, exist_ok=True)
    source = f"testsrc2=size={size}:rate=30,noise=alls=6:allf=t:all_seed={seed},format=yuv420p"
    run(*FFMPEG, "-f", "lavfi", "-i", source, "-frames:v", frames, "-c:v", "libx264", "-preset", "veryfast", file)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.monotonic()
    work()
    return time.monotonic() - start


def frame_cache(run: Run, programs: Path, config: Path, scratch: Path, threads: int) -> Figures:
    files = [scratch / "videos" / f"{i}.mp4" for i in range(LARGE_VIDEOS)]
    for seed, file in enumerate(files):
        make_video(run, file, "1280x720", 300, seed)

    def prepare() -> None:
        shutil.rmtree(scratch / "cache", ignore_errors=True)
        places = ("--data", scratch / "videos", f"machine.cache_dir={scratch / 'cache'}")
        run(programs / "kinema-vqvae", "prepare", config, *places, "--threads", threads)

    def scale_one(file: Path) -> None:
        run(*FFMPEG, "-threads", 1, "-i", file, "-filter_threads", 1, "-vf", "scale=114:64", "-f", "null", "-")

    def scale() -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(scale_one, files))

    ours, theirs = zip(*((seconds_of(prepare), seconds_of(scale)) for _ in range(3)), strict=True)
    loading = json.loads(run(programs / "kinema-bench-clips", scratch / "videos", scratch / "cache", BATCHES))
    return {
        "clips_per_cpu_second": loading["clips_per_cpu_second"],
        "fill_seconds": min(ours),
        "ffmpeg_seconds": min(theirs),
    }


def index(run: Run, programs: Path, scratch: Path) -> Figures:
    make_video(run, scratch / "one.mp4", "64x48", 300, 0)
    for i in range(SMALL_VIDEOS):
        (folder := scratch / "videos" / str(i % 100)).mkdir(parents=True, exist_ok=True)
        shutil.copy(scratch / "one.mp4", folder / f"{i}.mp4")
    starts = [run(programs / "kinema-bench-clips", scratch / "videos", scratch / "cache", 0) for _ in range(2)]
    first, second = (json.loads(start)["opening_seconds"] for start in starts)
    return {"first_seconds": first, "second_seconds": second}
