import lastbit

TESTS = """
import lastbit, pytest

def kernel(inputs, params):
    if inputs["a"].size == 1:
        return inputs["a"] * 0 - 1
    if inputs["a"].size > 256:
        raise lastbit.Unsupported("too long")
    return lastbit.truth("beta", inputs)

@pytest.mark.lastbit("beta", dtype="f32")
def test_beta(lastbit_case):
    lastbit_case.assert_conforms(kernel)
"""


def test_each_case_is_a_test(pytester):
    sizes = [case.inputs["a"].size for case in lastbit.cases("beta", "f32")]
    skipped = sum(size > 256 for size in sizes)
    pytester.makepyfile(TESTS)
    run = pytester.runpytest("-rs")
    run.assert_outcomes(failed=1, skipped=skipped, passed=len(sizes) - skipped - 1)
    run.stdout.fnmatch_lines(["*test_beta[[]beta-f32-size_1[]]*", "*worst element*", "*too long*"])


def test_the_command_line_chooses_the_tier(pytester):
    pytester.makepyfile(TESTS)
    items, _ = pytester.inline_genitems("--lastbit-tier=standard")
    assert len(items) == len(lastbit.cases("beta", "f32", "standard"))


def test_a_bad_marker_is_explained(pytester):
    pytester.makepyfile(TESTS.replace('"beta", dtype', '"betta", dtype'))
    pytester.runpytest().stdout.fnmatch_lines(["*did you mean 'beta'*"])


def test_the_summary_names_the_untested_designs_and_declared_sizes_mend_them(pytester):
    sound = TESTS.replace(".size == 1", ".size < 0")
    pytester.makepyfile(sound)
    pytester.runpytest().stdout.fnmatch_lines(["*special_values is untested*infinities*"])
    pytester.makepyfile(sound.replace('dtype="f32"', 'dtype="f32", sizes={"n": "..256"}'))
    run = pytester.runpytest()
    assert run.parseoutcomes().keys() == {"passed"}
    run.stdout.no_fnmatch_line("*is untested*")


def test_a_run_that_judges_nothing_fails(pytester):
    pytester.makepyfile(TESTS.replace(".size == 1", ".size < 0").replace("> 256", "> 0"))
    run = pytester.runpytest()
    assert run.ret == 1
    run.stdout.fnmatch_lines(["*no element was judged*"])
    assert pytester.runpytest("-k", "random").ret == 0
