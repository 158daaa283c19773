#!/usr/bin/env python3
"""kernel_cache_test.py SPECIALISED_TEST SIMULATOR: no state of the cache changes what runs, and NVRTC may be absent."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TEST, SIMULATOR = sys.argv[1:3]
ON_GPU = Path(__file__).parents[1] / "simulator" / "on-gpu"


class KernelCache(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.cache = self.folder / "cache"

    def start(self, **settings: str) -> subprocess.CompletedProcess[str]:
        """Two large calls, whose results the program checks."""
        defaults = {"KINEMA_SIM_GPU": "a100", "XDG_CACHE_HOME": str(self.cache)}
        command = [str(ON_GPU), SIMULATOR, TEST, "--gtest_filter=LargeCalls.*"]
        return subprocess.run(
            command, env=os.environ | defaults | settings, capture_output=True, text=True, check=False
        )

    def specialised_kernels(self, note: str = "^$", **settings: str) -> int:
        with tempfile.NamedTemporaryFile(dir=self.folder) as report:
            done = self.start(KINEMA_SIM_REPORT=report.name, **settings)
            self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
            self.assertRegex(done.stderr, note)
            return sum("flat_kernel" in name for name in json.loads(Path(report.name).read_text())["kernels"])

    def files(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in sorted(self.cache.rglob("*")) if path.is_file()}

    def test_a_second_run_compiles_nothing_but_another_gpu_does(self) -> None:
        self.assertEqual(self.specialised_kernels(), 2)
        stamps = {path: path.stat().st_mtime_ns for path in self.files()}
        self.assertEqual(len(stamps), 2)
        self.assertEqual(self.specialised_kernels(), 2)
        self.assertEqual({path: path.stat().st_mtime_ns for path in self.files()}, stamps)
        self.assertEqual(self.specialised_kernels(KINEMA_SIM_GPU="h100"), 2)
        self.assertEqual(len(self.files()), 4)

    def test_damage_is_mended_to_the_same_bytes(self) -> None:
        self.specialised_kernels()
        whole = self.files()
        (first, one), (second, other) = whole.items()
        flipped = one[:999] + bytes([one[999] ^ 1]) + one[1000:]
        for damaged in ((b"", other[: len(other) // 2]), (flipped, one)):
            first.write_bytes(damaged[0])
            second.write_bytes(damaged[1])
            self.assertEqual(self.specialised_kernels(), 2)
            self.assertEqual(self.files(), whole)

    def test_writers_at_once_leave_one_file_for_each_kernel(self) -> None:
        with ThreadPoolExecutor() as pool:
            self.assertEqual(list(pool.map(lambda _: self.specialised_kernels(), range(3))), [2, 2, 2])
        self.assertEqual([path.suffix for path in self.files()], [".cubin"] * 2)

    def test_there_need_be_no_cache(self) -> None:
        self.cache.write_text("a file, where the folder would be")
        self.assertEqual(self.specialised_kernels(), 2)
        self.assertEqual(self.specialised_kernels(XDG_CACHE_HOME="", HOME=""), 2)

    def test_without_nvrtc_the_general_kernels_serve_whatever_the_cache_holds(self) -> None:
        self.specialised_kernels()
        for library, why in (("absent.so", "absent.so"), ("libm.so.6", "the library lacks nvrtc")):
            note = rf"^note: NVRTC is not usable \({why}.*\n$"
            self.assertEqual(self.specialised_kernels(note, KINEMA_NVRTC_LIBRARY=library), 0)
        refused = self.start(KINEMA_NVRTC_LIBRARY="absent.so", KINEMA_CUDA_JIT="always")
        self.assertIn("KINEMA_CUDA_JIT is always, but NVRTC is not usable: absent.so", refused.stdout)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
