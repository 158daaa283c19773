#!/usr/bin/env python3
"""The check of fingerprints reports each fault that it looks for."""

import unittest

from check_fingerprints import Fingerprint, Kernel, Prebuilt, judge, judge_prebuilt, parse

SYMBOL = "_ZN6kinema10hot_kernelIfEEvPT_"  # void kinema::hot_kernel<float>(float*)
FIRST, SECOND = "LDG.E.128 R4, desc[UR4][R2.64]", "LDG.E.128 R8, desc[UR4][R2.64+0x10]"
USE, OTHER = "FADD R0, R7, R0", "IADD3 R1, R1, 0x1, RZ"


def kernel_of(*code: str, registers: int = 64, stack: int = 0) -> Kernel:
    resources = f" Function {SYMBOL}:\n  REG:{registers} STACK:{stack} SHARED:0\n"
    listing = "".join(f"  /*{16 * i:04x}*/  {text} ;  /* 0x0 */\n" for i, text in enumerate([*code, "EXIT"]))
    return parse(resources, listing, 256)


def prebuilt_faults(*code: str, trips: tuple[int, ...] = (), staged: int = 0) -> list[str]:
    found = judge_prebuilt(kernel_of(*code), Prebuilt("hot", "hot", 256, 32, 0, trips, staged))
    return [fault.removeprefix("hot_kernel<float> has ") for fault in found]


def faults(*code: str, registers: int = 64, stack: int = 0, prototype: tuple[int, int] | None = None) -> list[str]:
    """Of a kernel of 256 threads that reads 32 bytes a pack."""
    found = judge(kernel_of(*code, registers=registers, stack=stack), Fingerprint("hot", "hot", 1, 32, 0, prototype))
    return [fault.removeprefix("hot_kernel<float> has ") for fault in found]


class FingerprintsTest(unittest.TestCase):
    def test_passes_what_is_asked_for(self) -> None:
        self.assertEqual(faults(FIRST, SECOND, USE, prototype=(4, 32)), [])

    def test_a_late_load(self) -> None:
        self.assertEqual(faults(FIRST, USE, SECOND), ["16384 bytes in flight"])

    def test_instructions(self) -> None:
        self.assertEqual(faults(FIRST, SECOND, *[OTHER] * 239), ["121 instructions for 16 bytes"])
        self.assertEqual(faults(FIRST, SECOND, *["MUFU.EX2 R0, R0"] * 34), ["17 special instructions for 16 bytes"])

    def test_only_the_loop_counts(self) -> None:
        self.assertEqual(faults(FIRST, SECOND, USE, "@P0 BRA 0x0", *[OTHER] * 300), [])

    def test_registers_and_stack(self) -> None:
        self.assertEqual(faults(FIRST, SECOND, registers=129), ["8192 bytes in flight", "8 warps"])
        self.assertEqual(faults(FIRST, SECOND, stack=8), ["8 bytes of stack"])

    def test_distance_from_the_prototype(self) -> None:
        found = faults(FIRST, SECOND, USE, prototype=(3, 40))
        self.assertEqual(found, ["4 instructions to its prototype's 3", "32 warps to its prototype's 40"])

    def test_a_prebuilt_kernels_loops_count_by_their_trips(self) -> None:
        self.assertEqual(prebuilt_faults(FIRST, SECOND, OTHER, OTHER, "@P0 BRA 0x20", trips=(10,)), [])
        self.assertEqual(prebuilt_faults(FIRST, SECOND, trips=(10,)), ["0 loops to count, and trips for 1"])
        nested = prebuilt_faults(FIRST, SECOND, OTHER, OTHER, OTHER, "@P0 BRA 0x30", "@P0 BRA 0x20", trips=(10, 100))
        self.assertEqual(nested, ["162 instructions for 16 bytes"])

    def test_each_of_a_prebuilt_kernels_passes_has_enough_in_flight(self) -> None:
        self.assertEqual(
            prebuilt_faults(FIRST, SECOND, "@P0 BRA 0x0", FIRST, "@P0 BRA 0x30"), ["16384 bytes in flight"]
        )
        copy = "LDGSTS.E.BYPASS.128 [R9], desc[UR4][R2.64]"
        self.assertEqual(prebuilt_faults(copy, staged=8 << 10), [])
        self.assertEqual(prebuilt_faults(copy, staged=100 << 10), ["16384 bytes in flight"])


if __name__ == "__main__":
    unittest.main()
