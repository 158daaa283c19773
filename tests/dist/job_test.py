"""Three ranks on each transport: their collectives, and how the job ends when one of them lets the others down."""

import os
import pty
import re
import socket
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(os.environ["KINEMA_BUILD"])
RANK = str(BUILD / "tests/dist_rank")
TIME_LIMIT = 120  # only so that a hang fails
# A job that ends with the first did not wait for its timeout. The second is for those that must.
NEVER, SOON = "1000", "3"
THE_SUM = "all_reduce of 3 f32 for the test"
OUTPUT = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


def run(command, **environment):
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    return subprocess.run(command, env=environment, timeout=TIME_LIMIT, check=False, **OUTPUT)


class Transport(unittest.TestCase):
    STATUSES_AFTER_A_KILL = (137,)

    def play(self, scenario, timeout=NEVER, **environment):
        raise NotImplementedError

    def assert_ends(self, result, status, pattern=""):
        self.assertEqual(result.returncode, status, result.stdout)
        if pattern:
            self.assertRegex(result.stdout, pattern)

    def test_collectives(self):
        result = self.play("collectives")
        self.assert_ends(result, 0)
        bits = re.findall(r"bits \d+", result.stdout)
        self.assertEqual(bits, bits[:1] * 3)
        self.assertEqual(len(bits), 3)

    def test_a_dead_rank_ends_the_job_at_once(self):
        result = self.play("dies")
        self.assertIn(result.returncode, self.STATUSES_AFTER_A_KILL, result.stdout)
        self.assertRegex(result.stdout, r"rank 1 died; rank [02] stops (in|after) all_reduce of 3 f32")

    def test_an_idle_rank_is_named(self):
        self.assert_ends(self.play("idles", SOON), 1, f"rank 1 did no work for 3 s, holding up {THE_SUM}")

    def test_a_rank_that_throws_gives_its_reason_and_status(self):
        self.assert_ends(self.play("throws"), 2, "a planted mistake")


class Ring(Transport):
    def test_calls_that_differ_are_named(self):
        calls = {
            "other_count": "all_reduce of 4 f32",
            "other_type": "all_reduce of 3 f64",
            "other_kind": "all_gather of 3 f32",
            "exchanges": "exchange for the test",
            "leaves": "the parting of the ranks",
        }
        for call, result in zip(calls.values(), self.play_each(calls), strict=True):
            self.assert_ends(result, 1, f"the ranks disagree: .*call \\d of rank 1 is {call}")
            self.assertIn(THE_SUM, result.stdout)

    def play_each(self, scenarios):
        return map(self.play, scenarios)


class Tcp(Ring):
    def play(self, scenario, timeout=NEVER, **environment):
        return run([RANK, scenario, "cpu", timeout, "3"], **environment)

    def play_each(self, scenarios):
        with ThreadPoolExecutor(len(scenarios)) as pool:  # they spend their time asleep
            return pool.map(self.play, scenarios)

    def test_a_frozen_rank_is_named(self):
        for culprit in "02":
            result = self.play("freezes", SOON, KINEMA_TEST_CULPRIT=culprit)
            self.assert_ends(result, 1, f"rank {culprit} did not respond for 3 s, holding up {THE_SUM}")

    def test_a_rank_that_works_is_waited_for(self):
        self.assert_ends(self.play("is_slow", SOON), 0)

    def test_parts_must_be_equal(self):
        self.assert_ends(self.play("ragged_parts"), 2, "does not split into 3 equal parts")


class Mpi(Ring):
    MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
    STATUSES_AFTER_A_KILL = (137, 1)  # mpirun gives that of the first rank that it reaps, which may be a survivor

    def mpirun(self, *words, **environment):
        return run([*self.MPIRUN, *words], ASAN_OPTIONS="detect_leaks=0", **environment)  # the leaks are OpenMPI's

    def play(self, scenario, timeout=NEVER, **environment):
        return self.mpirun("-np", "3", RANK, scenario, "cpu", timeout, **environment)

    def test_mpi_carries_the_data_and_gives_the_bits_of_tcp(self):
        # OpenMPI's own count of the bytes that each rank sends to each other.
        result = self.play("collectives", OMPI_MCA_pml_monitoring_enable="1", OMPI_MCA_pml_monitoring_enable_output="1")
        self.assertRegex(result.stdout, r"E\t0\t1\t\d{8} bytes")
        self.assertIn(run([RANK, "collectives", "cpu", NEVER, "3"]).stdout.splitlines()[0], result.stdout)

    def test_mpi_tells_other_machines_where_rank_0_is(self):
        try:
            socket.gethostbyname(socket.gethostname())
        except OSError:
            self.skipTest("this machine's name has no address")
        alone = ("env", "OMPI_COMM_WORLD_LOCAL_SIZE=1", "OMPI_COMM_WORLD_LOCAL_RANK=0")
        self.assert_ends(self.mpirun("-np", "2", *alone, RANK, "behaves", "cpu", NEVER), 0)

    def test_a_rank_that_never_starts_mpi_ends_the_job(self):
        result = self.mpirun("-np", "1", RANK, "collectives", "cpu", SOON, ":", "-np", "1", "sleep", NEVER)
        self.assert_ends(result, 1, "some rank did not start MPI in 3 s")


class Nccl(Transport):
    def play(self, scenario, timeout=NEVER, **environment):
        simulator = {
            "LD_PRELOAD": str(BUILD / "lib/libkinema_sim.so"),
            "KINEMA_SIM_DEVICES": "3",
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        return run([RANK, scenario, "cuda", timeout, "3"], **simulator | environment)

    def test_collectives_stay_in_bounds(self):
        self.assert_ends(self.play("collectives", KINEMA_ALLOCATOR="direct"), 0)

    def test_an_asynchronous_error_ends_the_job(self):
        result = self.play("behaves", KINEMA_SIM_NCCL_FAILS_AT="3")
        self.assert_ends(result, 1, f"NCCL failed to finish a collective: remote process .* stops in {THE_SUM}")

    def test_a_hang_that_blocks_every_call_to_cuda_ends_the_job(self):
        result = self.play("behaves", SOON, KINEMA_SIM_NCCL_HANGS_AT="3")
        self.assert_ends(result, 1, "every rank began all_reduce .*, but it has not completed for 3 s")

    def test_the_simulator_sees_calls_that_differ(self):
        self.assert_ends(self.play("other_count"), 70, "ranks disagree: .* ncclAllReduce of 4 f32 on rank 1")

    def test_nothing_waits_for_a_collective_until_finish(self):
        self.assert_ends(self.play("reads_early"), 70, "race between streams: .* ncclAllReduce wrote")

    def test_ranks_may_not_share_a_gpu(self):
        self.assert_ends(self.play("collectives", KINEMA_SIM_DEVICES="2"), 2, "ranks 0 and 2 are on the same GPU")


class ByHand(unittest.TestCase):
    """As on several machines, where no launcher cleans up: every rank has to end by itself."""

    def start(self, ranks, scenario, timeout=NEVER, **environment):
        reserved = socket.socket()
        self.addCleanup(reserved.close)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        job = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(reserved.getsockname()[1])} | environment
        processes = []
        for variables in ranks:
            processes.append(subprocess.Popen([RANK, scenario, "cpu", timeout], env=job | variables, **OUTPUT))
            self.addCleanup(processes[-1].kill)
        return [(process.communicate(timeout=TIME_LIMIT)[0], process.returncode) for process in processes]

    def three(self, *arguments, present=(0, 1, 2), **environment):
        return self.start([{"RANK": str(rank), "WORLD_SIZE": "3"} for rank in present], *arguments, **environment)

    def assert_each_fails(self, results, text):
        for output, status in results:
            self.assertEqual(status, 1, output)
            self.assertIn(text, output)

    def test_the_variables_of_srun(self):
        step = {"SLURM_STEP_NUM_TASKS": "3", "SLURM_STEP_TASKS_PER_NODE": "2,1", "SLURM_STEP_NODELIST": "127.0.0.[1-2]"}
        ranks = [{"SLURM_PROCID": str(r), "SLURM_NODEID": str(r // 2), "SLURM_LOCALID": str(r % 2)} for r in range(3)]
        results = self.start(ranks, "collectives", MASTER_ADDR="", **step)
        self.assertEqual(results, [(results[0][0], 0)] * 3)
        self.assertIn("bits", results[0][0])

    def test_the_variables_of_mpich(self):
        """On one machine they give no address. Two jobs at once are told apart by the launchers that they talk to."""
        launcher = f"""
import os, socket, subprocess, sys
ours, theirs = socket.socketpair()
job = os.environ | {{"PMI_SIZE": "2", "MPI_LOCALNRANKS": "2", "PMI_FD": str(theirs.fileno())}}
ranks = [job | {{"PMI_RANK": rank, "MPI_LOCALRANKID": rank}} for rank in sys.argv[1]]
command = [{RANK!r}, "collectives", "cpu", sys.argv[2]]
sys.exit(max(p.wait() for p in [subprocess.Popen(command, env=r, pass_fds=[theirs.fileno()]) for r in ranks]))
"""
        whole = run([sys.executable, "-c", launcher, "01", NEVER])
        self.assertEqual((whole.returncode, whole.stdout.count("bits")), (0, 2), whole.stdout)
        with ThreadPoolExecutor(2) as pool:
            halves = pool.map(lambda rank: run([sys.executable, "-c", launcher, rank, SOON]), "01")
        self.assert_each_fails([(half.stdout, half.returncode) for half in halves], "never came")

    def test_every_survivor_names_the_dead_rank(self):
        for culprit in (0, 2):
            results = self.three("dies", KINEMA_TEST_CULPRIT=str(culprit))
            del results[culprit]
            self.assert_each_fails(results, f"rank {culprit} died")

    def test_every_survivor_names_the_rank_that_threw(self):
        self.assert_each_fails(self.three("throws")[::2], "rank 1 left with an error")

    def test_an_idle_rank_ends_too(self):
        self.assert_each_fails(self.three("idles", SOON, KINEMA_TEST_CULPRIT="0"), "rank 0 did no work")

    def test_a_rank_that_never_comes_is_named(self):
        self.assert_each_fails(self.three("collectives", SOON, present=(0, 2)), "rank 1 never came")


class SrunPty(unittest.TestCase):
    """Task 0 of `srun -n 2 --pty`, and of steps inside it. Rank 1 is absent, so what takes itself for rank 0 fails."""

    def task(self, script, terminal):
        step = "SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 SLURM_PROCID=0 SLURM_NODEID=0 SLURM_LOCALID=0"
        start = f"export {step} SLURM_PTY_PORT=1 SLURM_JOB_ID=$$ SLURM_TASK_PID=$$; "
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        command = ["setsid", "--wait", *["--ctty"] * terminal, "bash", "-c", start + script]
        stdin = theirs if terminal else subprocess.DEVNULL
        return subprocess.run([*command, RANK, "behaves", "cpu", "0.2"], stdin=stdin, check=False, **OUTPUT)

    def test_a_command_in_its_shell_runs_alone(self):
        result = self.task('exec 2>/dev/tty; set -m; "$0" "$@"; exit', terminal=True)
        self.assertEqual(result.returncode, 0, result.stdout)

    def test_a_program_in_the_place_of_the_shell_is_a_rank(self):
        self.assertIn("rank 1 never came", self.task('"$0" "$@"; exit', terminal=True).stdout)

    def test_a_task_of_a_step_started_in_the_shell_is_a_rank(self):
        self.assertIn("rank 1 never came", self.task('timeout 100 "$0" "$@"; exit', terminal=False).stdout)


class Sbatch(unittest.TestCase):
    def test_the_step_gets_its_cores_and_ends_with_any_rank(self):
        script = Path("examples/train.sbatch").read_text()
        cores = re.search(r"^#SBATCH --cpus-per-task=(\d+)$", script, re.MULTILINE)[1]
        srun = "srun() { printenv SRUN_CPUS_PER_TASK SLURM_KILL_BAD_EXIT; }\n"
        self.assertEqual(run(["bash", "-c", srun + script], SLURM_CPUS_PER_TASK=cores).stdout, f"{cores}\n1\n")


if __name__ == "__main__":
    unittest.main()
