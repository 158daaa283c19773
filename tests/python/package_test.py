"""What the package says of itself is true."""

import ast
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import kinema

STUB = Path("python/kinema/_engine.pyi")
PUBLIC = r"kinema(?!\.jit|\.fx|\.compiler|\.nn\.modules)(\.[a-z]\w*)*"


def declarations(stub):
    body = ast.parse(stub.read_text()).body
    return [ast.unparse(node) for node in body if not isinstance(node, ast.Import | ast.ImportFrom)]


class Package(unittest.TestCase):
    def test_the_stub_is_that_of_the_built_module(self):
        command = [sys.executable, "-B", "-m", "nanobind.stubgen", "-q", "-D", "-P", "-m", "kinema._engine", "-o"]
        with tempfile.TemporaryDirectory() as folder:
            fresh = Path(folder, STUB.name)
            subprocess.run([*command, fresh], check=True)
            advice = f"with build/python on PYTHONPATH, run {' '.join(command)} {STUB}, and then ruff"
            self.assertEqual(declarations(STUB), declarations(fresh), advice)

    def test_versions_agree(self):
        project = Path("pyproject.toml").read_text()
        self.assertIn(f'\nversion = "{kinema.__version__}"\n', project)
        self.assertIn(f'"{Path("python/requirements.txt").read_text().split()[0]}"', project)

    def test_every_public_name_exists_and_is_in_the_manual(self):
        manual = "".join(page.read_text() for page in Path("docs").glob("python*.md"))
        for module in [module for name, module in sys.modules.items() if re.fullmatch(PUBLIC, name)]:
            for name in module.__all__:
                self.assertTrue(hasattr(module, name), name)
                self.assertRegex(manual, rf"[`.]{name}\b", name)


if __name__ == "__main__":
    unittest.main()
