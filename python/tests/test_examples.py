import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples/python"
README = (EXAMPLES.parents[1] / "README.md").read_text()
MANUAL = "".join(
    (EXAMPLES.parents[1] / "docs" / page).read_text() for page in ("python.md", "coverage.md")
)


def test_only_the_narrower_beta_fails():
    reports = runpy.run_path(EXAMPLES / "qualify_beta.py")
    assert (reports["wide"].verdict, reports["narrow"].verdict) == ("incomplete", "fail")
    assert reports["wide"].cases > 0


def test_the_ranks_pass_or_are_skipped(pytester):
    pytester.makepyfile(test_ranks=(EXAMPLES / "test_rankdata.py").read_text())
    assert pytester.runpytest().parseoutcomes().keys() == {"passed", "skipped"}


@pytest.mark.parametrize("code", re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL))
def test_the_manual_s_code_runs(code):
    exec(code, {})


def test_the_readme_s_kernel_fails_as_it_says():
    names = {}
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], names)
    assert names["report"].verdict == "fail"
    assert "bits" in names["report"].explanation


def test_the_readme_s_output_is_the_program_s(command):
    shown = re.search(r"```text\n(.*?)```", README, re.DOTALL)[1].splitlines()
    ops = [f"--op={line.split()[1]}" for line in shown[1 : shown.index("")]]
    run = command("lastbit", "qualify", "--backend", "emulated", "--quick", *ops)
    printed = run.stdout.splitlines()
    # Only a run that chooses no back end lists the others, and ctest runs the other operations.
    for line in (line for line in shown[1:] if not line.startswith(("compiled-only", "verdict"))):
        assert line.split() in [each.split() for each in printed]


def test_the_manual_s_links_lead_somewhere():
    root = EXAMPLES.parents[1]
    for page in [root / "README.md", *root.glob("docs/*.md"), *root.glob("reports/**/README.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{page}: {path}#{anchor}"
