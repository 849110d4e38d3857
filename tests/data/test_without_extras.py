import subprocess
import sys

SCRIPT = """
import sys
for name in ("rdkit", "transformers", "jieba", "pooch", "scipy"):
    sys.modules[name] = None
from edgefuse.data import MoleculeFeaturiser, TextEncoder, TextFeaturiser, split_words
texts = TextFeaturiser().fit([])(["English needs no extra"])
for call in (lambda: MoleculeFeaturiser()(["C"]), lambda: split_words("中文"), lambda: TextEncoder(".")(texts)):
    try:
        call()
    except ModuleNotFoundError as error:
        print(str(error).split()[-1])
"""


def test_the_package_imports_nothing_heavy_and_names_a_missing_extra():
    done = subprocess.run([sys.executable, "-X", "utf8", "-"], input=SCRIPT.encode(), capture_output=True)
    assert done.stdout.decode().split() == ["'edgefuse[chem]'", "'edgefuse[text]'", "'edgefuse[text]'"], done.stderr
