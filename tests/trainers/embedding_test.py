"""The examples that load the shipped models and extend one, built against the public headers alone."""

import unittest

from recipes import BUILD, PRIOR, RECIPES, VQVAE, TrainerTest, logged, read_tensors

EXAMPLES = BUILD / "examples"


class Examples(TrainerTest):
    def test_a_program_calls_each_model(self):
        for recipe in RECIPES:
            self.first_run(recipe)
        output = self.succeed([str(EXAMPLES / "six_models"), str(self.root), "machine.device=cpu", "machine.threads=1"])
        shapes = dict(line.split(": ") for line in output.splitlines() if line.endswith("]"))
        self.assertEqual(
            shapes,
            {
                "videogpt": "[2, 3, 4, 8, 8]",
                "vqvae": "[2, 2, 2, 2, 1]",
                "dcae": "[2, 4, 2, 2]",
                "egoallo": "[1, 8, 21, 4]",
                "genmo": "[8, 63]",
                "vpp": "[4, 7]",
            },
        )

    def test_a_changed_vqvae_starts_from_a_run_and_trains_a_prior(self):
        def continued(program, more=""):
            run = self.new_run()
            command = self.command(VQVAE, run, f"--init {self.first_run(VQVAE)} --steps 4 {more}")
            self.succeed([str(program), *command[1:]])
            return run

        def weights(run, network="model"):
            return read_tensors(run / f"checkpoints/last/{network}.safetensors")

        shipped = continued(BUILD / "bin/kinema-vqvae")
        unchanged, steady = (continued(EXAMPLES / "steady_vqvae", f"custom.flicker_weight={w}") for w in (0, 10))
        self.assertEqual(weights(unchanged), weights(shipped))
        self.assertNotEqual(weights(steady), weights(shipped))
        row = logged(steady)[0]
        self.assertAlmostEqual(row["loss"], row["recon"] + row["commitment"] + 10 * row["flicker"], delta=1e-4)

        prior = self.new_run()
        output = self.succeed(self.command(PRIOR, prior, f"--steps 2 --vqvae_ckpt {steady}"))
        self.assertIn("custom.flicker_weight belongs to the program that wrote", output)
        self.assertEqual(weights(prior, "vqvae"), weights(steady))
        self.assertIn("psnr", self.scores(VQVAE, str(steady)))
        self.refuse(self.command(VQVAE, steady, "--resume --steps 6"), "Go on with that program")


if __name__ == "__main__":
    unittest.main()
