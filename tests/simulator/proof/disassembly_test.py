#!/usr/bin/env python3
"""The disassembly check reports each fault that it looks for."""

import unittest

from check_disassembly import ASYNC_COPY, MMA, WIDE_LOAD, Rule, find_problems, parse

SYMBOL = "_ZN6kinema10hot_kernelIfEEvPT_"  # void kinema::hot_kernel<float>(float*)


def problems(rule: Rule, *instructions: str, stack: int = 0) -> list[str]:
    resources = f" Function {SYMBOL}:\n  REG:40 STACK:{stack} SHARED:0\n"
    code = f"\t\tFunction : {SYMBOL}\n" + "".join(f"    /*0010*/   {text} ;  /* 0x0 */\n" for text in instructions)
    return find_problems(parse(resources, code), [rule])


class DisassemblyTest(unittest.TestCase):
    def test_passes_what_is_asked_for(self) -> None:
        rule = Rule("hot_kernel<float>", needs=[MMA, ASYNC_COPY])
        self.assertEqual(problems(rule, "HMMA.16816.F32 R0, R4, R8, R0", "@!P0 LDGSTS.E.BYPASS.128 [R1], [R2]"), [])

    def test_narrow_access(self) -> None:
        found = problems(Rule("hot", needs=[WIDE_LOAD]), "LDG.E.LTC128B.64 R0, [R2]", "LDGSTS.E.128 [R1], [R2]")
        self.assertEqual(found, [f"hot_kernel<float> lacks {WIDE_LOAD}"])

    def test_forbidden_instruction(self) -> None:
        found = problems(Rule("hot", forbids=[MMA]), "HMMA.1688.F32.TF32 R0, R4, R8, R0")
        self.assertEqual(found, [f"hot_kernel<float> has {MMA}"])

    def test_stack(self) -> None:
        self.assertIn("spills", problems(Rule("hot"), "STL.64 [R1], R2")[0])
        self.assertIn("spills", problems(Rule("hot"), "EXIT", stack=8)[0])
        self.assertEqual(problems(Rule("hot", may_use_stack=True), "LDL R2, [R1]", stack=8), [])

    def test_serialised_products(self) -> None:
        product = "HGMMA.64x64x16.F32.BF16 R24, gdesc[UR4], R24"
        self.assertEqual(problems(Rule("hot"), product, f"{product}, gsb0"), [])
        self.assertIn("serialised", problems(Rule("hot"), f"{product}, gsb0", f"{product}, gsb0")[0])

    def test_stale_rule_and_new_kernel(self) -> None:
        self.assertEqual(
            problems(Rule("renamed"), "EXIT"),
            ["no kernel matches renamed", "hot_kernel<float> has no rule in check_disassembly.py"],
        )


if __name__ == "__main__":
    unittest.main()
