import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)


def test_the_examples_go_from_a_csv_to_named_predictions(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    printed = "".join(run("bash", "-eo", "pipefail", "-c", block) for block in blocks("sh"))
    answer = json.loads(printed.splitlines()[-1])
    assert (answer["labels"][0], answer["names"][0]) == ("W1", "Wine")
    assert run(sys.executable, "-c", "\n".join(blocks("python"))).startswith("['B1'")


def test_links_lead_to_files_and_every_page_is_listed():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in [ROOT / "README.md", *pages]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert all(f"docs/{page.name}" in (ROOT / "README.md").read_text("utf-8") for page in pages)
