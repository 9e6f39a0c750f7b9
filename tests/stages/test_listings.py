import os
import shutil
import subprocess
from pathlib import Path

import pytest

import diffsl_lab as dl
from diffsl_lab import jit
from diffsl_lab.codegen import functions
from diffsl_lab.stages.listings import listing

HEAT = """\
in_i { kappa = 1 }
A_ij { (0..9, 0..9): -2, (0..8, 1..9): 1, (1..9, 0..8): 1 }
D_ij { (0..9, 0..9): kappa }
u_i { level = 1, (1:10): c = 0 }
lap_i { A_ij * c_j }
F_i { -level, kappa * lap_i + exp(-c_i) }
"""


@pytest.fixture(scope="module")
def model():
    return dl.compile(HEAT)


def test_the_loop_ir_reads_in_the_models_own_names(model):
    assert model.ir("F", "loops") == (
        "kernel F_0:\n"
        "  %0 = -level\n"
        "  F[0] = %0\n"
        "\n"
        "kernel F_1:\n"
        "  for i in 0..9 by vectors of 4:\n"
        "    %0 = kappa * lap[i]\n"
        "    %1 = -c[i]\n"
        "    %2 = exp(%1)\n"
        "    %3 = %0 + %2\n"
        "    F[i + 1] = %3\n"
    )


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("stage", ["loops", "llvm", "optimized", "asm"])
def test_a_call_is_linked_to_its_source_at_every_stage(model, stage, fused):
    shown = listing(model._core, "F", stage, fused=fused)
    sources = {
        HEAT[span.start : span.end]
        for line, span in zip(shown.lines, shown.spans, strict=True)
        if span and "exp" in line
    }
    assert "exp(-c_i)" in sources
    assert any(loop.vectorised for loop in shown.loops)
    assert "!dbg" not in shown.text


def test_the_assembly_on_show_is_that_of_the_kernel_that_runs(model):
    def instructions(text):
        lines = (line.split("#")[0].strip() for line in text.splitlines() if line.startswith("\t"))
        return [line for line in lines if line and not line.startswith(".")]

    compiled = model._core.compiled
    (loop,) = (each for each in compiled.programs.program("rhs", "value") if each.owner == "lap")
    kernel = compiled.kernel(loop)
    running = jit.render(functions.module({"lap_0": kernel}), "asm", kernel.level)
    assert instructions(model.ir("lap", "asm")) == instructions(running)


@pytest.mark.parametrize("derivative", ["jvp", "vjp", "jacobian"])
@pytest.mark.parametrize("name", ["F", "lap", "c", "A", "D", "in"])
def test_every_name_has_a_listing_of_each_derivative(model, name, derivative):
    text = model.ir(name, "llvm", derivative=derivative)
    if name in ("A", "in") or (name in ("c", "D") and derivative == "jacobian"):
        assert text == f"; no code: {name} plays no part\n"
    else:
        assert f"define void @{'u' if name == 'c' else name}_" in text


@pytest.mark.parametrize("derivative", ["jvp", "vjp", "jacobian"])
def test_the_loops_of_each_derivative_are_the_golden_ones(model, derivative):
    """After a change that is meant, read the new listing and run with DIFFSL_LAB_GOLDEN=1."""
    text = "\n".join(model.ir(name, "loops", derivative=derivative) for name in ("lap", "F"))
    path = Path(__file__).with_name("golden") / f"{derivative}.txt"
    if os.environ.get("DIFFSL_LAB_GOLDEN"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")


def test_other_targets_and_the_solver_can_be_shown(model, tmp_path):
    assert "fmul" in model.ir("F", "asm", "aarch64")
    assert "define" in model.ir("solver")
    (tmp_path / "F.ptx").write_text(ptx := model.ir("F", "asm", "nvptx64"))
    assert "mul.rn.f64" in ptx
    if shutil.which("ptxas"):
        subprocess.run(["ptxas", "-c", "F.ptx", "-o", "F.cubin"], cwd=tmp_path, check=True)


def test_a_bad_name_stage_or_target_is_refused(model):
    with pytest.raises(KeyError, match="did you mean 'lap'"):
        model.ir("lapp")
    with pytest.raises(ValueError, match="stage must be"):
        model.ir("F", "machine")
    with pytest.raises(ValueError, match="unknown target"):
        model.ir("F", "asm", "z80")


def test_layouts_give_each_tensors_kind_class_and_sources(model):
    facts = {
        name: (each.shape, each.kind, each.entries, each.dependency, each.uses)
        for name, each in model.layouts.items()
    }
    assert facts == {
        "in": ((1,), "dense", 1, "input-dependent", ()),
        "A": ((9, 9), "sparse", 25, "constant", ()),
        "D": ((9, 9), "diagonal", 9, "input-dependent", ("in",)),
        "u": ((10,), "dense", 10, "state-dependent", ()),
        "lap": ((9,), "dense", 9, "state-dependent", ("A", "u")),
        "F": ((10,), "dense", 10, "state-dependent", ("u", "in", "lap")),
    }
    assert (model.layouts["A"].coords() == model.tensor("A").nonzero()).all()
