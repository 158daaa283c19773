"""Kinema from outside: its public headers, the examples, and each way to install it, in an empty folder."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path.cwd()
BUILD = Path(os.environ["KINEMA_BUILD"])
CACHE = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
HAS_CUDA = (BUILD / "lib/libkinema_cuda.so").exists()
# With this build's settings, and its place beside the sources, another build is served by ccache.
OPTIONS = [f"KINEMA_{name}={CACHE[f'KINEMA_{name}']}" for name in ("WERROR", "CUDA", "MPI", "FFMPEG", "HDF5")]


class OutsideTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="kinema-test-")).resolve()
        self.addCleanup(shutil.rmtree, self.folder)
        self.environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "KINEMA_CUDA_LIBRARY")}

    def call(self, *command, status=0):
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode, status, f"{command}\n{result.stdout[-8000:]}")
        return result.stdout

    def on_gpu(self, *command):
        return self.call(ROOT / "tests/simulator/on-gpu", BUILD / "lib/libkinema_sim.so", *command)

    def repository(self):
        """A git repository of the working tree, as it is now."""
        copy = self.folder / "repository"
        listed = self.call("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        for name in listed.split("\0"):
            if (ROOT / name).is_file():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, copy / name)
        git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false")
        self.call(*git, "init", "--initial-branch=main")
        self.call(*git, "add", "--all")
        self.call(*git, "commit", "--quiet", "--message=The working tree")
        return copy

    def share_cache(self, sources):
        self.environment |= {"CCACHE_BASEDIR": str(sources), "CCACHE_NOHASHDIR": "1"}


class Headers(OutsideTest):
    folder_of_headers = BUILD / "include"

    def includes(self):
        files = [path for path in self.folder_of_headers.rglob("*") if path.is_file()]
        return {
            str(path.relative_to(self.folder_of_headers)): re.findall(r"#\s*include\s*(\S+)", path.read_text())
            for path in files
        }

    def test_they_include_only_each_other_and_the_standard_library(self):
        includes = self.includes()
        self.assertIn("<kinema/engine/ops/ops.h>", includes["kinema/engine.h"])
        for header, names in includes.items():
            for name in names:
                self.assertTrue(
                    re.fullmatch(r"<[a-z_]+>", name) or name.strip("<>") in includes,
                    f"{header} includes {name}, which users lack. See cmake/public_headers.txt",
                )

    def test_each_is_reached_from_one_that_users_name(self):
        includes = self.includes()
        reached = [f"kinema/{header.name}" for header in (ROOT / "include/kinema").iterdir()]
        for header in reached:
            reached += [name[1:-1] for name in includes[header] if name[1:-1] in includes and name[1:-1] not in reached]
        self.assertEqual(set(reached), set(includes))

    def test_a_plain_compiler_takes_them(self):
        """The examples do the same for the others."""
        for name in ("kernels", "models", "data"):
            (self.folder / "user.cpp").write_text(f"#include <kinema/{name}.h>\n")
            flags = ("-std=c++20", "-Wall", "-Wextra", "-Werror", "-fsyntax-only")
            self.call(CACHE["CMAKE_CXX_COMPILER"], *flags, "-I", self.folder_of_headers, "user.cpp")

    def test_a_file_that_uses_the_engine_compiles_in_five_seconds(self):
        before = os.times()
        compiler = CACHE["CMAKE_CXX_COMPILER"]
        self.call(compiler, "-std=c++20", "-I", self.folder_of_headers, "-c", ROOT / "examples/fit.cpp")
        after = os.times()
        seconds = after.children_user + after.children_system - before.children_user - before.children_system
        print(f"examples/fit.cpp takes {seconds:.1f} s of processor time")
        self.assertLess(seconds, 5)


class Examples(OutsideTest):
    def spirals(self, line, status=0):
        return self.call(BUILD / "examples/spirals", *line.split(), status=status)

    def train(self, line):
        return self.spirals(f"train {ROOT}/examples/spirals.toml --device cpu --threads 1 {line}")

    def test_they_see_only_the_public_headers(self):
        if not (BUILD / "compile_commands.json").exists():
            self.skipTest("this build keeps no list of its commands")
        commands = json.loads((BUILD / "compile_commands.json").read_text())
        (command,) = (entry["command"] for entry in commands if entry["file"].endswith("examples/recipe.cpp"))
        self.assertEqual(re.findall(r" -I(\S+)", command), [f"{BUILD}/include"])

    def test_a_layer_learns(self):
        self.call(BUILD / "examples/fit", "cpu")

    def test_a_plain_block_is_planned(self):
        self.assertIn("gemm+gelu_sigmoid", self.call(BUILD / "examples/plan"))

    def test_an_op_has_the_gradient_of_its_composition(self):
        self.call(BUILD / "examples/snake", "cpu")

    def test_a_recipe_learns_resumes_and_spreads(self):
        self.train("--out whole")
        self.assertGreater(
            json.loads(self.spirals("eval whole --json --device cpu").splitlines()[-1])["accuracy"], 0.98
        )
        self.train("--out broken --steps 20")
        self.train("--out two --steps 20 --devices 2")
        self.call(BUILD / "bin/kinema", "compare", "two", "broken", "--under", "model.", "--tolerance", "1e-4")
        self.assertIn('"ranks": 2', (self.folder / "two/starts.jsonl").read_text())
        self.train("--out broken --resume")
        self.assertIn('"first_step": 20', (self.folder / "broken/starts.jsonl").read_text())
        self.call(BUILD / "bin/kinema", "compare", "broken/checkpoints/last", "whole/checkpoints/last")

    def test_a_recipe_gets_the_other_commands(self):
        self.train("--out run --steps 1")
        self.spirals("export run --out weights.pt")
        self.call(BUILD / "bin/kinema", "compare", "weights.pt", "run/checkpoints/last/model.safetensors")
        self.assertIn("parameters: 1218", self.spirals("describe"))
        self.assertIn("makes no samples", self.spirals("sample run --device cpu", 2))
        self.assertIn("reads only run folders", self.spirals("eval weights.pt", 2))
        self.assertIn("got 'replay'", self.spirals("replay case.toml", 2))


class Archive(OutsideTest):
    """One test, since the second half needs the first's archive."""

    def test_a_trainer_and_a_project_work_wherever_it_is_unpacked(self):
        self.call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", "packed")
        (archive,) = self.folder.glob("packed/kinema-*.tar.gz")
        prefix = self.folder / "some where"
        prefix.mkdir()
        self.call("tar", "--extract", "--file", archive, "--directory", prefix, "--strip-components=1")
        shutil.rmtree(self.folder / "packed")
        for file in (*prefix.glob("bin/*"), *prefix.glob("lib/*.so")):
            self.assertNotIn(str(BUILD), self.call("readelf", "--dynamic", file))
        self.assertNotIn(str(BUILD), (prefix / "lib/cmake/kinema/kinema-config.cmake").read_text())

        with self.subTest("a trainer"):
            log = self.call(prefix / "bin/kinema-vqvae", "train", "tiny", "--out=run", "--steps=100", "--device=cpu")
            self.assertIn(f"{prefix}/share/kinema/configs/vqvae/tiny.toml", log)
            rows = [json.loads(line) for line in (self.folder / "run/metrics.jsonl").read_text().splitlines()]
            losses = [row["loss"] for row in rows if "loss" in row]
            self.assertLess(losses[-1], 0.8 * losses[0])
            self.call(prefix / "bin/kinema-videogpt", "describe", "configs/videogpt/tiny.toml")
            if HAS_CUDA:
                report = self.on_gpu(prefix / "bin/kinema", "doctor", "--device", "cuda", "--seconds", "1000")
                self.assertIn(f"through {prefix}/", report)

        with self.subTest("find_package"):
            shutil.copytree(ROOT / "examples", self.folder / "project")
            cuda = CACHE["CMAKE_CUDA_COMPILER"] if HAS_CUDA else "NOTFOUND"
            readable = "-DCMAKE_CUDA_FLAGS=--compress-mode=none"  # by the simulator
            found = f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CUDA_COMPILER={cuda}"
            self.call("cmake", "-G", "Ninja", "-S", "project", "-B", "out", *found, readable)
            self.call("cmake", "--build", "out")
            self.call("out/fit", "cpu")
            self.call("out/spirals", "train", "project/spirals.toml", "--out", "spirals", "--device", "cpu")
            if HAS_CUDA:
                self.on_gpu("out/snake", "cuda")


class Fetched(OutsideTest):
    def test_a_project_builds_it_from_a_git_url(self):
        shutil.copytree(ROOT / "tests/package/fetched", self.folder / "project")
        shutil.copy(ROOT / "examples/fit.cpp", self.folder / "project")
        configure = (
            "cmake",
            "-G",
            "Ninja",
            "-S",
            "project",
            "-DCMAKE_BUILD_TYPE=Release",
            *(f"-D{o}" for o in OPTIONS),
        )
        self.call(*configure, "-B", "fetching", "-DKINEMA_CUDA=OFF", f"-DKINEMA_URL=file://{self.repository()}")

        # ccache knows these sources only from a build folder beside them, which has to wait until they are fetched.
        sources = self.folder / "fetching/_deps/kinema-src"
        self.share_cache(sources)
        self.call(*configure, "-B", sources / "build", f"-DFETCHCONTENT_SOURCE_DIR_KINEMA={sources}", "-DKINEMA_URL=-")
        self.call("cmake", "--build", sources / "build", "--target", "fit", "--parallel", str(os.cpu_count()))
        self.call(sources / "build/fit", "cpu")
        if HAS_CUDA:
            self.assertIn("there is no cuda:9", self.on_gpu("sh", "-c", '! "$0" cuda:9', sources / "build/fit"))


class Wheel(OutsideTest):
    def test_a_fresh_environment_trains_with_it(self):
        sources = self.repository()
        self.share_cache(sources)
        self.call(sys.executable, "-m", "venv", "venv")
        settings = [f"--config-settings=cmake.define.{option}" for option in OPTIONS]
        self.call(
            "venv/bin/pip", "wheel", sources, "--wheel-dir=wheels", "--config-settings=build-dir=build", *settings
        )
        shutil.rmtree(sources)
        self.call("venv/bin/pip", "install", *self.folder.glob("wheels/*.whl"))
        shutil.copy(ROOT / "examples/fit.py", self.folder)
        self.call("venv/bin/python", "fit.py")
        (package,) = self.folder.glob("venv/lib/*/site-packages/kinema")
        self.assertTrue((package / "py.typed").exists() and (package / "_engine.pyi").exists())
        if HAS_CUDA:
            script = "import kinema; print(kinema.ones(3, device='cuda').sum())"
            self.assertIn("tensor(3., device='cuda')", self.on_gpu("venv/bin/python", "-c", script))


if __name__ == "__main__":
    unittest.main()
