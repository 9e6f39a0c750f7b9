import pytest

import diffsl_lab as dl
from diffsl_lab.stages.changes import changes
from diffsl_lab.stages.listings import listing
from diffsl_lab.stages.passes import passes

TEXT = "in { k = 2 }\nu_i { x = 1, (1:17): c = 0 }\nF_i { exp(x) / (1 + exp(x)), k * c_i + x }"


@pytest.fixture(scope="module")
def steps():
    return passes(dl.compile(TEXT)._core, "F", derivative="jvp")


def test_our_stages_come_first_and_then_llvms_own_passes(steps):
    titles = [step.title for step in steps]
    assert titles[:4] == ["Lowering", "Derivative", "Fusion", "LLVM IR"]
    assert titles[-1] == "Assembly"
    assert "InstCombine" in titles
    assert any("Register Allocator" in title for title in titles)
    assert all(step.sentence.endswith(".") for step in steps)


@pytest.mark.parametrize(("stage", "language"), [("optimized", "llvm"), ("asm", "asm")])
def test_the_passes_end_in_the_code_that_runs(steps, stage, language):
    last = [step for step in steps if step.listing.language == language][-1]
    whole = listing(dl.compile(TEXT)._core, "F", stage, derivative="jvp", fused=True)
    assert last.listing.lines == whole.lines


def test_each_of_llvms_passes_changes_what_it_was_given_and_is_linked_to_the_source(steps):
    for step in steps:
        assert step.is_ours or step.before is None or step.before.lines != step.listing.lines
        assert "debug-location" not in step.listing.text
        assert any("c_i" in TEXT[slice(*span)] for span in step.listing.spans if span)


def test_a_pass_that_does_away_with_a_loop_gets_the_credit(steps):
    def loops(listing):
        return listing.text.count("br i1")

    optimiser = [step for step in steps if step.before and step.listing.language == "llvm"]
    titles = {step.title for step in optimiser if loops(step.listing) < loops(step.before)}
    assert titles == {"LoopFullUnroll"}


def signs(before, after, language):
    return "".join(change.sign for change in changes(before, after, language))


def test_only_a_renaming_one_to_one_is_no_change():
    before = ["%a.1 = load", "%a.2 = load", "%v.3 = fdiv %a.1, %a.2"]
    assert signs(before, ["%a.7 = load", "%a.5 = load", "%v.9 = fdiv %a.7, %a.5"], "llvm") == ""
    assert signs(before, [*before[:2], "%v.3 = fdiv %a.2, %a.1"], "llvm") == "-+"
    assert signs(before, [*before[:2], "%v.3 = fdiv %a.1, %a.1"], "llvm") == "-+"


@pytest.mark.parametrize(
    ("old", "new"),
    [("vdivsd %xmm1, %xmm0", "vdivsd %xmm0, %xmm1"), ("ldr d0, [x0, #8]", "ldr d0, [x0, #16]")],
)
def test_registers_and_offsets_in_assembly_are_no_serial_numbers(old, new):
    assert signs([".LBB0_1:", old, "jl .LBB0_1"], [".LBB1_2:", new, "jl .LBB1_2"], "asm") == "-+"


def test_a_tensor_that_never_runs_on_its_own_says_so():
    core = dl.compile(f"{TEXT} g {{ x * x }} out {{ g }}")._core
    assert "on its own" in listing(core, "g", "loops", fused=True).note
    assert not listing(core, "out", "loops", fused=True).note
