#!/usr/bin/env python3
"""The check of fingerprints reports each fault that it looks for."""

import unittest

from check_fingerprints import Fingerprint, judge, parse

SYMBOL = "_ZN6kinema10hot_kernelIfEEvPT_"  # void kinema::hot_kernel<float>(float*)
FIRST, SECOND = "LDG.E.128 R4, desc[UR4][R2.64]", "LDG.E.128 R8, desc[UR4][R2.64+0x10]"
USE, OTHER = "FADD R0, R7, R0", "IADD3 R1, R1, 0x1, RZ"


def faults(*code: str, registers: int = 64, stack: int = 0, prototype: tuple[int, int] | None = None) -> list[str]:
    """Of a kernel of 256 threads that reads 32 bytes a pack."""
    resources = f" Function {SYMBOL}:\n  REG:{registers} STACK:{stack} SHARED:0\n"
    listing = "".join(f"  /*{16 * i:04x}*/  {text} ;  /* 0x0 */\n" for i, text in enumerate([*code, "EXIT"]))
    found = judge(parse(resources, listing, 256), Fingerprint("hot", "hot", 1, 32, 0, prototype))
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


if __name__ == "__main__":
    unittest.main()
