"""The program `kinema`, as a user runs it."""

import json
import math
import os
import shlex
import shutil
import struct
import subprocess
import tempfile
import unittest
import zipfile
from pathlib import Path

BIN = Path(os.environ["KINEMA_BUILD"]) / "bin"
ROOT = Path.cwd()
FILES = ROOT / "tests/io/files"
TINY_RUN = "train tiny --out run --steps 1 --device cpu data.resolution=8 data.n_frames=4 eval.every=0 sample.every=0"


class ToolTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="kinema-test-"))
        self.addCleanup(shutil.rmtree, self.folder)

    def kinema(self, line, status=0, program="kinema"):
        """Returns all that it printed, with each run of spaces as one."""
        result = subprocess.run(
            [BIN / program, *shlex.split(line)], cwd=self.folder, capture_output=True, text=True, check=False
        )
        self.assertEqual(result.returncode, status, f"{line}\n{result.stdout}{result.stderr}")
        return "".join(" ".join(row.split()) + "\n" for row in (result.stdout + result.stderr).splitlines())

    def write(self, file, **tensors):
        """Each tensor is (type, shape, elements)."""
        header, body = {}, b""
        for name, (dtype, shape, values) in tensors.items():
            data = struct.pack(f"<{len(values)}{dict(F32='f', F64='d', I64='q')[dtype]}", *values)
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(body), len(body) + len(data)]}
            body += data
        text = json.dumps(header).encode()
        (self.folder / file).write_bytes(struct.pack("<Q", len(text)) + text + body)

    def assert_has(self, text, *parts):
        for part in parts:
            self.assertIn(part, text)


class Files(ToolTest):
    def test_types_that_kinema_lacks_are_listed_but_not_converted(self):
        for name, kind in (("other_types.pt", "float8_e4m3fn"), ("other_types.safetensors", "F8_E4M3")):
            listed = self.kinema(f"inspect {FILES / name}")
            self.assert_has(listed, "bias f32[1]\n", f"float8_e4m3fn {kind}[2, 3], not supported\n")
            self.assert_has(self.kinema(f"convert {FILES / name} a.npz", 2), "[2, 3], whose type is not supported")
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_pickle_is_listed_without_being_run(self):
        for name in ("protocol2.pt", "protocol5.pt", "legacy.pt"):
            self.assert_has(
                self.kinema(f"inspect {FILES / name}"),
                "grid f32[3, 4]\nview f32[2, 3]\nparameter bf16[2]\nweights.mask bool[2]\nweights.none f32[0, 3]\n",
                "by_number.3 = 'three'\n",
                "hyper_parameters.args.downsample = (4, 2, 2)\n",
                "torch.save: 5 tensors, 22 elements",
            )
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_every_format_is_told_by_its_bytes(self):
        for name, line in {
            "fortran.npy": "tensor i32[2, 3]",
            "deflated.npz": "ramp i64[300]\nnone f64[0, 2]\nwords = an array of strings\nnpz: 2 tensors",
            "script.pt": "0.weight f32[2, 1, 1]",
            "weights/safetensors.bin": "safetensors: ",
        }.items():
            shutil.copy(FILES / name, self.folder / "unnamed")
            self.assertIn(line, self.kinema("inspect unnamed"))
        sharded = FILES / "weights/sharded"
        self.assertEqual(
            self.kinema(f"inspect {sharded}"), self.kinema(f"inspect {sharded}/model.safetensors.index.json")
        )

    def test_a_run_is_its_checkpoint(self):
        self.kinema(TINY_RUN, program="kinema-vqvae")
        self.assert_has(
            self.kinema("inspect run"),
            "model.codebook.embeddings f32[1, 64, 8]",
            "config.data.resolution = 8",
            "checkpoint of kinema-vqvae at step 1",
        )
        self.kinema("convert run weights.pt --under model.")
        self.kinema("compare weights.pt run/checkpoints/last/model.safetensors")

    def test_a_round_trip_keeps_every_tensor(self):
        source = FILES / "protocol2.pt"
        self.assertIn("values that are not tensors", self.kinema(f"convert {source} a.safetensors"))
        self.kinema("convert a.safetensors b.pt")
        self.assertIn("parameter bf16[2]", self.kinema("inspect b.pt"))
        self.assertIn("NumPy has no bf16", self.kinema("convert b.pt new/c.npz"))
        self.assertEqual(self.kinema(f"compare new/c.npz {source}"), "5 tensors compared, 0 differences\n")
        with zipfile.ZipFile(self.folder / "new/c.npz") as archive:
            self.assertEqual(struct.unpack("<6f", archive.read("view.npy")[-24:]), (1, 5, 9, 2, 6, 10))

    def test_names_survive_in_npz(self):
        self.write("a", **{"größe/0": ("F32", [], [1])})
        self.kinema("convert a b.npz")
        with zipfile.ZipFile(self.folder / "b.npz") as archive:
            self.assertEqual(archive.namelist(), ["größe/0.npy"])

    def test_a_bad_file_is_named_and_nothing_is_written(self):
        self.write("good", x=("F32", [2], [1, 2]))
        archive = (FILES / "types.npz").read_bytes()
        bad = {
            "empty": b"",
            "text": b"hello, world",
            "pointer": b"version https://git-lfs.github.com/spec/v1\n",
            "cut.safetensors": (self.folder / "good").read_bytes()[:-1],
            "cut.pt": (FILES / "protocol2.pt").read_bytes()[:-100],
            "cut.npy": (FILES / "fortran.npy").read_bytes()[:-1],
            "changed.npz": archive.replace("female".encode("utf-32-le"), "damage".encode("utf-32-le")),
        }
        for name, data in bad.items():
            (self.folder / name).write_bytes(data)
        with zipfile.ZipFile(self.folder / "other.zip", "w") as other:
            other.writestr("notes.txt", "hello")
        (self.folder / "folder").mkdir()
        (self.folder / "out.pt").write_text("earlier")
        before = sorted(self.folder.iterdir())
        for name in [*bad, "other.zip", "folder", "absent"]:
            for line in (f"inspect {name}", f"convert {name} out.pt", f"compare good {name}"):
                self.assertRegex(self.kinema(line, 2), f"^kinema: (cannot (open|read) )?{name}")
        self.assertEqual(sorted(self.folder.iterdir()), before)
        self.assertEqual((self.folder / "out.pt").read_text(), "earlier")

    def test_a_bad_request_is_refused(self):
        shutil.copy(FILES / "protocol2.pt", self.folder / "a.pt")
        self.write("long", **{"x" * 70000: ("F32", [], [1])})
        (self.folder / "folder.pt").mkdir()
        for line, message in {
            "convert a.pt ./a.pt": "is an input of this command",
            "convert a.pt b.onnx": "cannot write b.onnx",
            "convert a.pt folder.pt": "cannot write folder.pt",
            "convert a.pt b.pt --under nothing.": "no name that starts with 'nothing.'",
            "convert a.pt b.pt --under by_number.": "holds no tensors",
            "convert long b.npz": "too long",
            "compare a.pt a.pt --tolerance nan": "--tolerance",
            "convert a.pt": "TO is required",
            "inpsect a.pt": "expected inspect",
        }.items():
            self.assertIn(message, self.kinema(line, 2))
        self.assertEqual(sorted(path.name for path in self.folder.iterdir()), ["a.pt", "folder.pt", "long"])


class Comparison(ToolTest):
    def test_the_first_divergence_is_in_the_order_of_the_first_file(self):
        self.write("a", z=("F32", [], [1]), y=("F32", [2, 3], [0, 3.5, 0, 0, 0, 5]), x=("F32", [], [1]))
        self.write("b", x=("F32", [], [2]), y=("F64", [2, 3], [0, 3, 0, 0, 0, 4]), z=("F32", [], [1]))
        self.assertEqual(
            self.kinema("compare a b", 1),
            "first difference: y: error 0.22, in 2 of 6 elements\n"
            "first at [0, 1]: 3.5 against 3\n"
            "largest at [1, 2]: 5 against 4\n"
            "x: error 0.5, in 1 of 1 elements\n"
            "3 tensors compared, 2 differences; the largest error is 0.5, in x\n",
        )
        self.assertIn("first difference: x", self.kinema("compare a b --tolerance 0.3", 1))
        self.kinema("compare a b --tolerance 0.5")

    def test_no_tolerance_hides_these(self):
        for dtype, got, want in (
            ("F32", [math.nan, 1], [1, 1]),
            ("F32", [1, 1], [math.nan, 1]),
            ("F32", [math.inf, 1], [-math.inf, 1]),
            ("F32", [1e-30, 0], [0, 0]),
            ("F64", [-1e300, 0], [1e300, 0]),
            ("I64", [2**62 + 1, 1], [2**62, 1]),
        ):
            self.write("a", x=(dtype, [2], got))
            self.write("b", x=(dtype, [2], want))
            self.assertIn("first at [0]", self.kinema("compare a b --tolerance 1", 1))
            self.kinema("compare a a")

    def test_a_long_tensor_is_read_to_its_end(self):
        self.write("a", x=("F32", [70, 1000], [1] * 69999 + [2]))
        self.write("b", x=("F32", [70, 1000], [1] * 70000))
        self.assertIn("first at [69, 999]: 2 against 1", self.kinema("compare a b", 1))

    def test_names_and_shapes(self):
        one = ("F32", [1], [1])
        self.write("a", x=one, y=one)
        self.write("b", x=one, z=one)
        self.write("c", y=("F32", [], [1]))
        self.assert_has(self.kinema("compare a b", 1), "y: only in a", "z: only in b")
        self.kinema("compare a b --common")
        self.assertIn("y: the shape [1] against []", self.kinema("compare a c --common", 1))
        self.assertIn("no tensor's name in common", self.kinema("compare b c --common", 2))

    def test_a_replayed_case(self):
        case = ROOT / "tests/cases/videogpt/vqvae_forward"
        self.kinema(f"replay {case}.toml --out got.safetensors --device cpu", program="kinema-vqvae")
        self.assertIn("6 tensors", self.kinema(f"compare got.safetensors {case}.safetensors --common --tolerance 1e-4"))


class Doctor(ToolTest):
    def test_the_machine(self):
        report = self.kinema("doctor --device cpu --seconds 1000")
        self.assert_has(report, "\ncpu ", "\ndriver ", "\ncuda ", "libdnnl.so", "attention, bf16 error")
        self.assertEqual(report.count(" ok\n"), 9)
        self.assertIn("unknown device", self.kinema("doctor --device tpu --seconds 1000", 2))

    def test_the_tiny_configurations_need_no_download(self):
        for config in ROOT.glob("configs/*/tiny.toml"):
            self.assertNotIn("missing", self.kinema(f"doctor {config}"))

    def test_each_missing_file_comes_with_its_source(self):
        self.assert_has(
            self.kinema('''doctor configs/dcae/published.toml --pretrained "it's here"''', 2),
            "the perceptual loss: MISSING",
            f"--output '{self.folder.resolve()}/it'\\''s here/vgg16-397923af.pth' 'https://download.pytorch.org/",
            "lpips/weights/v0.1/vgg.pth",
        )
        self.assert_has(
            self.kinema("doctor configs/vpp/published.toml --text_encoder_path clip", 2),
            "hf download yjguo/svd-robot-calvin-ft --local-dir 'svd-robot-calvin-ft' # and pass --video_model_path",
            f"hf download openai/clip-vit-base-patch32 --local-dir '{self.folder.resolve()}/clip'\n",
        )
        self.assert_has(
            self.kinema("doctor configs/genmo/gem_smpl.toml", 2),
            "SMPLX_NEUTRAL.npz\n# from smpl-x.is.tue.mpg.de",
            "GVHMR/raw/HEAD/hmr4d/utils/body_model/smplx_verts437.pt'",
        )
        self.assertIn("--vqvae_ckpt", self.kinema("doctor configs/videogpt/published.toml", 2))
        self.assertIn("i3d_pretrained_400.pt'", self.kinema("doctor configs/vqvae/tiny.toml fvd.weights=i3d.pt", 2))
        self.assertIn("missing, but training goes on", self.kinema("doctor configs/egoallo/published.toml"))

    def test_a_file_must_fit(self):
        self.write("wrong", x=("F32", [], [1]))
        (self.folder / "nothing").mkdir()
        t5 = ROOT / "tests/genmo/files/t5-relu"
        for line in (
            "configs/vqvae/tiny.toml fvd.weights=wrong",
            "configs/videogpt/tiny.toml --vqvae_ckpt wrong",
            "configs/dcae/tiny.toml model.pretrained=wrong",
            "configs/dcae/tiny.toml loss.perceptual_weight=1 pretrained.vgg=wrong pretrained.vgg_heads=wrong",
            "configs/egoallo/tiny.toml body.path=wrong",
            "configs/vpp/tiny.toml --video_model_path nothing",
            f"configs/genmo/tiny.toml sample.text_model={t5} model.encoded_text_dim=999",
        ):
            self.assertIn(": DOES NOT FIT", self.kinema(f"doctor {line}", 2))
        width = json.loads((t5 / "config.json").read_text())["d_model"]
        self.assertIn(
            "the text encoder: ok",
            self.kinema(f"doctor configs/genmo/tiny.toml sample.text_model={t5} model.encoded_text_dim={width}"),
        )

    def test_the_trainer_is_told_by_the_keys(self):
        self.kinema(TINY_RUN, program="kinema-vqvae")
        self.assertIn("needs no pretrained file", self.kinema("doctor run/config.toml"))
        (self.folder / "prior.toml").write_text("[vqvae]\ncheckpoint = 'run'\n")
        self.assertIn("the VQ-VAE: ok", self.kinema("doctor prior.toml"))
        for text, message in {
            "[train]\nsteps = 1\n": "would suit several trainers",
            "[no]\nsuch = 1\n": "no trainer's configuration",
            "[train": "not valid TOML",
        }.items():
            (self.folder / "some.toml").write_text(text)
            self.assert_has(self.kinema("doctor some.toml", 2), "some.toml", message)
        self.assertIn("cannot open absent.toml", self.kinema("doctor absent.toml", 2))


if __name__ == "__main__":
    unittest.main()
