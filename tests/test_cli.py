"""The command line."""

import csv
import io
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import diffsl_lab as dl
from diffsl_lab.cli import main

DECAY = "// Café\nin { k = 1 }\nu { x = 1 }\nF { -k * x }\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, text=DECAY, encoding="utf-8"):
        (tmp_path / "m.ds").write_text(text, encoding)
        try:
            status = main(command.split())
        except SystemExit as leaving:
            status = leaving.code
        return status, *capsys.readouterr()

    return run


def read(text):
    headers, *rows = csv.reader(io.StringIO(text))
    return headers, np.array(rows, float).T


def test_solve_prints_every_bit(run):
    status, out, err = run("solve m.ds --time 3")
    sol = dl.compile(DECAY).solve(3)
    assert (status, err, read(out)[0]) == (0, "", ["t", "x"])
    assert_array_equal(read(out)[1], [sol.t, sol["x"]])


def test_no_header_is_a_formula_to_a_spreadsheet(run):
    _, out, _ = run("solve m.ds --time 1", "u_i { `=1+1` = 1, `a,b` = 2 } F_i { -u_i }")
    assert read(out)[0] == ["t", "'=1+1", "a,b"]


def test_inputs_sensitivities_times_and_a_picture(run, tmp_path):
    status, out, _ = run("solve m.ds --t0 -1e0 --time 1 --points 3 --set k=2 --sens --plot p.png")
    headers, (t, x, by_k) = read(out)
    assert (status, headers, t.tolist()) == (0, ["t", "x", "dx/dk"], [-1, 0, 1])
    assert_allclose([x, by_k], [np.exp(-2 * (t + 1)), -(t + 1) * x], rtol=1e-4)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_placeholders_and_vector_inputs(run):
    text = "in_i { (0:{{n}}): c = 1 } u_i { c_i } F_i { -u_i }"
    assert run("solve m.ds --time 0,0 --data n=2 --set c=3,4", text)[1].endswith("\n0.0,3.0,4.0\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_files_as_people_save_them(run, encoding):
    command = "solve m.ds --time 1,2"
    assert run(command, DECAY.replace("\n", "\r\n"), encoding) == run(command)


def test_a_failed_solve_prints_what_it_has(run):
    status, out, err = run("solve m.ds --time 0.5,2", "u { x = 1 } F { x * x }")
    assert status == 1 and err.startswith("error: ")
    assert_allclose(read(out)[1][:, 0], [0.5, 2], rtol=1e-4)


def test_check_ir_and_export(run, tmp_path):
    assert run("check m.ds") == (0, "ok: 1 state, 1 input, 1 output\n", "")
    assert run("ir m.ds F --stage loops")[1].strip() == dl.compile(DECAY).ir("F", "loops").strip()
    assert run("export m.ds decay.ll")[0] == 0
    assert "decay_rhs" in (tmp_path / "decay.ll").read_text()
    assert "decay_rhs" in (tmp_path / "decay.h").read_text()


def test_warnings_go_to_standard_error(run):
    status, _, err = run("check m.ds", "u_i { x = 1, y = 1 } F_i { dydt = x, dxdt = y }")
    assert status == 0 and err.startswith("warning: ") and "m.ds:1:" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check missing.ds", "missing.ds: No such file"),
        ("check .", "error: ."),
        ("solve m.ds", "--time"),
        ("solve m.ds --time soon", "'soon' is not a number"),
        ("solve m.ds --time 2,1", "must be sorted"),
        ("solve m.ds --time 1 --set k", "NAME=VALUE"),
        ("solve m.ds --time 1 --set kk=2", "did you mean 'k'"),
        ("solve m.ds --time 1 --rtol -1e-3", "rtol must be positive"),
        ("solve m.ds --time 1 --plot p.doc", "end it in .png"),
        ("solve m.ds --time 1 --plot nowhere/p.png", "no folder 'nowhere'"),
        ("ir m.ds G", "no tensor 'G'"),
        ("export m.ds m.exe", "end it in"),
        ("export m.ds m.o --target z80", "z80"),
    ],
)
def test_errors_go_to_standard_error(run, command, message):
    status, out, err = run(command)
    assert status and not out and message in err


def test_a_real_process_shows_no_traceback():
    command = [sys.executable, "-m", "diffsl_lab.cli", "solve", "-", "--time", "1"]
    bad = subprocess.run(command, input=b"u { x = 1 }\nF { 2x }", capture_output=True)
    assert (bad.returncode, bad.stdout) == (1, b"")
    assert b":2:" in bad.stderr and b"2 * x" in bad.stderr and b"Traceback" not in bad.stderr
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*command, "--points", "50000"], **pipes) as process:
        process.stdin.write(DECAY.encode("utf-16"))
        process.stdin.close()
        assert process.stdout.readline().strip() == b"t,x"
        process.stdout.close()
        assert process.stderr.read() == b""
