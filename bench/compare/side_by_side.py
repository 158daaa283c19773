"""Jobs that share a GPU's memory."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait


def run_within(room: float, jobs: Iterable[tuple[float, Callable[[], object]]]) -> None:
    """Starts each job, the largest first, as soon as its size fits beside those that are running, or none is."""
    waiting = sorted(jobs, key=lambda job: -job[0])
    running: dict[Future[object], float] = {}
    with ThreadPoolExecutor(max(len(waiting), 1)) as pool:
        while waiting or running:
            for size, work in list(waiting):
                if not running or size + sum(running.values()) <= room:
                    waiting.remove((size, work))
                    running[pool.submit(work)] = size
            for job in wait(running, return_when=FIRST_COMPLETED).done:
                del running[job]
                job.result()
