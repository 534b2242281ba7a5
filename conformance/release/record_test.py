"""What exit status 0 needs, and whose files lastbit may touch. It runs as programs_test.py does."""

import json
import shutil
import sys
import unittest
from pathlib import Path
from xml.etree import ElementTree

from programs_test import BUILD, PLUGIN, QUALIFY, ROOT, InFolder, files, report, run, write_waivers

QUICK = ["--shrink", "none", "--size", "n=..300"]
CASE = ROOT / "data/samples/v1/case.safetensors"
ERROR, UNAVAILABLE = 4, 2


def lastbit(*arguments, **env):
    return run([BUILD / "lastbit", *arguments], env)


def qualify(out, *arguments, **env):
    return run([*QUALIFY, *QUICK, "--out", out, *arguments], env)


def write(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


class Evidence(InFolder):
    """Under the waiver the kernel passes, so nothing but the fault in question stops it."""

    def qualify(self, out, *arguments, **env):
        write_waivers("op = 'beta'")
        return qualify(out, "--waivers", "waivers.toml", *arguments, **env)

    def test_a_device_that_is_lost_on_the_last_launch_or_for_a_whole_shard(self):
        self.assertEqual(self.qualify("out").returncode, 0)
        lost = self.qualify("out", LOST_AT=report("out")["cases"])
        self.assertEqual(lost.returncode, 3)
        self.assertIn("the device is unavailable", lost.stdout)
        self.qualify("a", "--shard", "1/2")
        self.qualify("b", "--shard", "2/2", LOST_AT=1)
        self.assertEqual(lastbit("merge", "a", "b", "--out", "out").returncode, 3)
        hunt = ["hunt", "--plugin", PLUGIN, "--op", "beta", "--dtype", "f32", "--tries", "3"]
        self.assertIn("unavailable", lastbit(*hunt, LOST_AT=1).stderr)

    def test_a_module_that_breaks_as_it_closes(self):
        for close, kind in [(1, "runtime"), (2, "crash")]:
            self.assertEqual(self.qualify("out", CLOSE=close).returncode, 1)
            (finding,) = [each for each in report("out")["findings"] if "waived" not in each]
            self.assertEqual([finding["case"], finding["kind"]], ["close", kind])
        self.qualify("mended")
        self.assertRegex(lastbit("compare", "out", "mended").stdout, "^fixed: .* close")
        replay = [BUILD / "lastbit-repro-beta", CASE, "--plugin", PLUGIN]
        self.assertEqual(run(replay, {"MENDED": 1}).returncode, 0)
        self.assertEqual(run(replay, {"MENDED": 1, "CLOSE": 1}).returncode, 1)

    def test_ctest_skips_only_for_a_missing_device(self):
        command = ";".join(map(str, [*QUALIFY, *QUICK]))
        script = [
            "cmake",
            f"-Dcommand={command}",
            "-P",
            ROOT / "cmake/package/lastbit-run-test.cmake",
        ]
        self.assertIn("-- Skipped", run(script, {"OPEN_STATUS": UNAVAILABLE}).stdout)
        for env in [{"OPEN_STATUS": ERROR}, {"LOST_AT": 1, "KERNEL_NAME": "cannot run here: "}]:
            ended = run(script, env)
            self.assertEqual([ended.returncode, "-- Skipped" in ended.stdout], [1, False])

    def test_a_comparison_of_nothing(self):
        qualify("none", OPEN_STATUS=UNAVAILABLE)
        self.assertEqual(lastbit("compare", "none", "none").returncode, 3)


class Ownership(InFolder):
    def test_a_run_leaves_the_user_s_files_and_folders(self):
        Path("unfinished/x").mkdir(parents=True)
        mine = ["unfinished/notes.txt", "failures/beta-f32-mine.safetensors", ".report.json.new"]
        for path in mine:
            write(path)
        shutil.copy(CASE, "failures/beta-f32-kept.safetensors")
        self.assertEqual(qualify(".").returncode, 1)
        earlier = {each["case_file"] for each in report(".")["results"] if "case_file" in each}
        self.assertEqual(qualify(".", "--size", "n=1").returncode, 1)
        self.assertEqual({Path(path).read_text() for path in mine}, {"mine"})
        self.assertEqual({path.name for path in Path("unfinished").iterdir()}, {"x", "notes.txt"})
        self.assertTrue(Path("failures/beta-f32-kept.safetensors").exists())
        self.assertFalse(all(Path(path).exists() for path in earlier))

    def test_no_command_replaces_a_file_that_is_not_lastbit_s(self):
        qualify("run")
        names = ["report.json", "report.html", "junit.xml", "summary.md", "results.csv"]
        names += ["unfinished/journal.jsonl", "unfinished/report.json"]
        attempts = [(name, [*QUALIFY, "--out", "."]) for name in names]
        failure = next(Path("run/failures").iterdir()).name
        merge = [BUILD / "lastbit", "merge", "../run", "--out", "."]
        cases = [BUILD / "lastbit", "cases", "--op", "beta", "--dtype", "f32", "--out", "."]
        export = [BUILD / "lastbit-repro-beta", CASE, "--plugin", PLUGIN, "--export", "."]
        hunt = [BUILD / "lastbit", "hunt", "--plugin", PLUGIN, "--op", "beta", "--dtype", "f32"]
        attempts += [("summary.md", merge), (f"failures/{failure}", merge), ("README.txt", export)]
        attempts += [("beta-f32-size_1.safetensors", cases), ("worst.safetensors", hunt)]
        for place, (name, command) in enumerate(attempts):
            write(f"{place}/{name}")
            refused = run(command, cwd=str(place))
            self.assertEqual(refused.returncode, 2, name)
            self.assertIn("move it", refused.stderr)
            left = [path for path in Path(str(place)).rglob("*") if path.is_file()]
            self.assertEqual([path.read_text() for path in left], ["mine"])

    def test_a_stored_report_is_ours_and_outlasts_a_back_end_that_cannot_load(self):
        Path("out").mkdir()
        write("out/report.json", json.dumps(report(CASE.parent)))
        self.assertEqual(qualify("out").returncode, 1)
        earlier = files("out")
        for status in [UNAVAILABLE, ERROR]:
            self.assertEqual(qualify("out", OPEN_STATUS=status).returncode, 3)
            self.assertEqual(files("out"), earlier)
        self.assertEqual(lastbit("merge", "out", "--out", "merged").returncode, 3)
        self.assertEqual(qualify("out", "--resume").returncode, 1)
        self.assertFalse(Path("out/unfinished").exists())


class Record(InFolder):
    def test_kernels_that_share_a_name_are_told_apart(self):
        qualify("old", MENDED=1)
        qualify("new", MENDED=1, TWINS=1)
        self.assertEqual([row["kernel"] for row in report("new")["rows"]], ["", "#2"])
        self.assertEqual(lastbit("compare", "old", "new").returncode, 1)
        lastbit("merge", "new", "--out", "merged")
        self.assertEqual(report("merged")["cases"], 2 * report("old")["cases"])

    def test_control_characters_in_a_name(self):
        ended = qualify("out", KERNEL_NAME="a\x1b[2J\ufffe\x9b\nverdict: pass", LASTBIT_LOG="debug")
        ElementTree.parse("out/junit.xml")
        for text in [ended.stdout, ended.stderr, Path("out/summary.md").read_text()]:
            self.assertIn("a\\x1b[2J", text)
            self.assertNotRegex(text, "\x1b|\x9b|\nverdict: pass")

    def test_the_suggested_waivers_cover_today_s_errors_and_no_larger_ones(self):
        qualify("out", KERNEL_NAME='a[1]*"', MENDED=1)
        text = "".join(cause["suggested_waiver"] for cause in report("out")["causes"])
        text = text.replace('reason = ""', 'reason = "known"').replace("YYYY-MM-DD", "2999-01-01")
        write("waivers.toml", "format = 1\n" + text)
        options = ["--waivers", "waivers.toml"]
        self.assertEqual(qualify("out", *options, KERNEL_NAME='a[1]*"', MENDED=1).returncode, 0)
        self.assertEqual(lastbit("merge", "out", "--out", "merged").returncode, 0)
        worse = qualify("out", *options, KERNEL_NAME='a[1]*"')
        self.assertEqual(worse.returncode, 1)
        self.assertIn("past the cap", worse.stdout)


def with_metadata(path, **metadata):
    data = CASE.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8:end]) | {"__metadata__": metadata}).encode()
    Path(path).write_bytes(len(header).to_bytes(8, "little") + header + data[end:])


class Folders(InFolder):
    def setUp(self):
        super().setUp()
        lastbit("truth", CASE, "--out", "right")
        Path("wrong").write_bytes(Path("right").read_bytes()[:-4] + b"\0\0\x80\x4f")
        self.pair("a.safetensors", "right")

    def pair(self, name, result):
        for folder, source in [("cases", CASE), ("results", result)]:
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, Path(folder, name))

    def check(self):
        return lastbit("check", "cases", "results")

    def test_a_wrong_pair_counts_wherever_it_lies(self):
        for name in ["deep/er/a.safetensors", "b.SAFETENSORS"]:
            self.pair(name, "wrong")
            self.assertEqual(self.check().returncode, 1, name)
            self.pair(name, "right")
        Path("cases/deep/loop").symlink_to("..")
        self.assertIn("verdict: pass (3 external", self.check().stdout)
        shutil.copytree("results", "cases/results")
        self.assertEqual(lastbit("check", "cases", "cases/results").returncode, 0)

    def test_what_is_left_out_is_named(self):
        self.pair(".hidden.safetensors", "wrong")
        shutil.copy("wrong", "results/b.safetensors")
        self.assertRegex(self.check().stdout, "(?s)results/b.safetensors.*cases/.hidden")
        write("cases/b.pt")
        self.assertEqual(self.check().returncode, 3)

    def test_a_damaged_file_hides_no_failure(self):
        self.pair("b.safetensors", "right")
        write("results/b.safetensors")
        self.assertEqual(self.check().returncode, 2)
        self.pair("c.safetensors", "wrong")
        self.assertEqual(self.check().returncode, 1)
        self.assertIn("not judged: results/b.safetensors", self.check().stdout)

    def test_metadata_that_is_not_understood(self):
        for op, key in [("beta", "Params"), ("beta", "parmas"), ("attention", "causal")]:
            with_metadata("case", op=op, **{key: "top_left"})
            for command in [["check", "case", "right"], ["truth", "case", "--out", "y"]]:
                refused = lastbit(*command)
                self.assertEqual([refused.returncode, f"'{key}'" in refused.stderr], [2, True])
        with_metadata("case", op="beta", step="7")
        checked = lastbit("check", "case", "right")
        self.assertEqual([checked.returncode, "'step' is unknown" in checked.stdout], [0, True])
        self.assertIn("'step'", lastbit("truth", "case", "--out", "y").stderr)


if __name__ == "__main__":
    sys.exit(not unittest.main(exit=False, verbosity=2).result.wasSuccessful())
