"""However a batch is split, over ranks or over accumulated parts, training agrees with one process."""

import json
import os
import shutil
import socket
import unittest
from concurrent.futures import ThreadPoolExecutor

from recipes import BUILD, CHOSEN, DCAE, PRIOR, VQVAE, TrainerTest, logged

# Many buckets, which cut through parameters.
TEN_STEPS = "--steps 10 parallel.bucket_mib=0.002 optimizer.lr=3e-4 debug.compare_ranks=true "
SHARDED = " parallel.shard_optimizer=true"


def starts(run):
    return [json.loads(line) for line in (run / "starts.jsonl").read_text().splitlines()]


class Parallel(TrainerTest):
    def assert_two_ranks_agree(self, more, launcher=(), recipes=CHOSEN, **environment):
        """The two-process test: the ranks end with the same bits, and close to one process."""
        for recipe in recipes:
            with self.subTest(recipe.name, more=more):
                run = self.new_run()
                output = self.succeed([*launcher, *self.command(recipe, run, TEN_STEPS + more)], **environment)
                self.assertIn("\nafter step 10, all 2 ranks hold the same bits\n", output)  # with no terminal codes
                self.assert_close(recipe, run, self.train(recipe, TEN_STEPS))

    def run_by_hand(self, commands, **job):
        """Each command is a rank, with a machine to itself as far as it knows. Returns each one's status and output."""
        job = {"WORLD_SIZE": str(len(commands)), "LOCAL_RANK": "0"} | job
        with ThreadPoolExecutor(len(commands)) as pool:
            return list(pool.map(lambda r: self.attempt(commands[r], **job, RANK=str(r)), range(len(commands))))


class Cpu(Parallel):
    def test_two_ranks(self):
        self.assert_two_ranks_agree("--devices 2")

    def test_sharded_optimizer(self):
        self.assert_two_ranks_agree("--devices 2" + SHARDED)

    def test_ranks_with_adaptive_weights_of_their_own_stay_together(self):
        pooled, own = (
            logged(self.train(DCAE, f"{TEN_STEPS} --devices 2 loss.pool_adaptive_weight={pools}"))[-1]
            for pools in ("true", "false")
        )
        self.assertNotEqual(own["adaptive_weight"], pooled["adaptive_weight"])
        self.assertAlmostEqual(own["rec_loss"] / pooled["rec_loss"], 1, delta=0.01)

    def test_ranks_that_drift_apart_are_noticed(self):
        with socket.socket() as reserved:
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            run = self.new_run()
            commands = [self.command(PRIOR, run, f"{TEN_STEPS} optimizer.eps={eps}") for eps in (1e-8, 1.1e-8)]
            for rank in self.run_by_hand(commands, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(reserved.getsockname()[1])):
                self.assertEqual(rank.returncode, 1, rank.stdout)
                self.assertRegex(rank.stdout, r"after step 10, ranks 0 and 1 differ in \S+ of the model")

    def test_accumulation(self):
        for recipe in CHOSEN:
            if recipe.has_batch_statistics:
                continue
            with self.subTest(recipe.name):
                reference = self.train(recipe, TEN_STEPS)
                self.assert_close(recipe, self.train(recipe, TEN_STEPS + "train.accumulate=2 --devices 2"), reference)
                self.assert_close(recipe, self.train(recipe, TEN_STEPS + "train.accumulate=4"), reference)

    def test_recomputation(self):
        self.assert_two_ranks_agree("train.accumulate=2 --devices 2 model.checkpoint=true", recipes=[PRIOR])

    def test_a_checkpoint_resumes_on_another_number_of_ranks(self):
        for recipe in CHOSEN:
            with self.subTest(recipe.name):
                run, more = self.new_run(), TEN_STEPS + "--resume eval.every=2 schedule.total_steps=10 "
                for leg in ("--steps 4 --devices 2" + SHARDED, "--steps 6", "--devices 4" + SHARDED):
                    self.succeed(self.command(recipe, run, more + leg))
                self.assertEqual([start["ranks"] for start in starts(run)], [2, 1, 4])
                self.assert_close(recipe, run, self.train(recipe, more))

    def test_validation_counts_each_sample_once(self):
        # 16 test clips, in batches of 15 and 1 over three ranks. At a rate of 0, the weights are the same.
        more = "--steps 1 optimizer.lr=0 eval.max_batches=0 train.batch_size=15 --init " + str(
            self.train(PRIOR, "--steps 20")
        )
        alone, together = (logged(self.train(PRIOR, f"{more} --devices {ranks}"))[0]["test/loss"] for ranks in (1, 3))
        self.assertAlmostEqual(together / alone, 1, delta=1e-6)

    def test_a_bad_update_is_skipped_on_every_rank(self):
        result = self.attempt(self.command(VQVAE, self.new_run(), "--devices 2 optimizer.lr=1e30 train.max_skipped=3"))
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"skipped step 2: .*Its samples: ([^;]*frames[^;]*; ){3}[^;]*frames")
        self.assertIn("training has diverged: the 3 updates up to step 4", result.stdout)

    def test_a_batch_that_does_not_divide_is_the_users_mistake(self):
        result = self.attempt(self.command(VQVAE, self.new_run(), "--devices 3"))
        self.assertEqual(result.returncode, 2, result.stdout)
        self.assertIn("must be a multiple of", result.stdout)


class Mpi(Parallel):
    def test_two_ranks(self):
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "2"]
        for more in ("", SHARDED):
            self.assert_two_ranks_agree(more, mpirun, ASAN_OPTIONS="detect_leaks=0")  # the leaks are OpenMPI's


class SimulatedGpus(Parallel):
    def check(self, more):
        simulator = {"LD_PRELOAD": str(BUILD / "lib/libkinema_sim.so"), "KINEMA_SIM_DEVICES": "2"}
        for recipe in CHOSEN:
            reports = self.new_run().parent
            simulator["KINEMA_SIM_REPORT"] = str(reports / "%p.json")
            self.assert_two_ranks_agree(
                "--devices 2 machine.device=cuda --precision fp32" + more, recipes=[recipe], **simulator
            )
            replays = [json.loads(report.read_text())["graph_launches"] for report in reports.glob("*.json")]
            self.assertEqual(sum(count > 0 for count in replays), 2, f"{recipe.name}: each rank has a graph")

    # Both keep the memory pool: without it every free waits for the GPU, which would hide a race between streams.
    def test_two_ranks_over_nccl(self):
        self.check("")

    def test_sharded_optimizer(self):
        self.check(SHARDED)

    def test_ranks_take_the_first_ones_kernels(self):
        """Each rank has a machine of its own, on which another of cuBLASLt's algorithms is the fastest."""
        run = self.new_run()
        command = self.command(PRIOR, run, "machine.device=cuda machine.fast=true eval.every=0 --steps 2")
        machines = [
            ["env", f"XDG_CACHE_HOME={run}-{rank}", f"KINEMA_SIM_FASTEST_ALGORITHM={rank + 1}"] for rank in (0, 1)
        ]
        simulator = {"LD_PRELOAD": str(BUILD / "lib/libkinema_sim.so"), "KINEMA_SIM_DEVICES": "2"}
        with socket.socket() as reserved:
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(reserved.getsockname()[1])}
            commands = [[*machines[r], f"LOCAL_RANK={r}", *command] for r in (0, 1)]
            for rank in self.run_by_hand(commands, **job, **simulator, KINEMA_CUDA_CUDNN="off"):
                self.assertEqual(rank.returncode, 0, rank.stdout)
        (own,) = run.parent.glob("run-1/kinema/routes/*.txt")
        self.assertIn("\n2 gemm", own.read_text())
        rows = [line.split("\t") for line in (run / "checkpoints/last/routes.tsv").read_text().splitlines()]
        self.assertEqual({(row[0], row[3]) for row in rows if row[2].startswith("gemm")}, {("0", "1"), ("1", "1")})


class TwoHosts(Parallel):
    def test_ranks_in_two_network_namespaces_train_together(self):
        hosts = [f"kinema-{os.getpid()}-{rank}" for rank in (0, 1)]
        for host in hosts:
            if not shutil.which("ip") or self.attempt(["ip", "netns", "add", host]).returncode != 0:
                self.skipTest("network namespaces need iproute2 and root")
            self.addCleanup(self.succeed, ["ip", "netns", "delete", host])
        self.succeed(f"ip link add wire netns {hosts[0]} type veth peer name wire netns {hosts[1]}".split())
        for rank, host in enumerate(hosts):
            for step in (f"address add 10.99.0.{rank + 1}/24 dev wire", "link set wire up", "link set lo up"):
                self.succeed(f"ip -n {host} {step}".split())

        for recipe in CHOSEN:
            run = self.new_run()
            commands = [["ip", "netns", "exec", host, *self.command(recipe, run, TEN_STEPS)] for host in hosts]
            first, second = self.run_by_hand(commands, MASTER_ADDR="10.99.0.1", MASTER_PORT="29500")
            self.assertEqual((first.returncode, second.returncode), (0, 0), first.stdout + second.stdout)
            self.assertIn("after step 10, all 2 ranks hold the same bits", first.stdout)
            self.assert_close(recipe, run, self.train(recipe, TEN_STEPS))


if __name__ == "__main__":
    unittest.main()
