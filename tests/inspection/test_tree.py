"""What the AST tab says of each node."""

import re

import pytest

import diffsl_lab as dl
from diffsl_lab import inspection
from random_models.generator import point_model


def test_the_tree_has_each_nodes_shape_and_source():
    text = "A_ij { (0:2, 0:3): 1 } v_i { (0:5): t } y_i { A_ij * v_j[1:4] * v[0] }"
    pending = inspection.Tree(inspection.compile_cell(text, "<cell>", {}).model).unfold()
    found = {}
    while pending:
        node = pending.pop()
        found[text[slice(*node["span"])], node["kind"]] = node["shape"], node["class"]
        pending += node.get("children", [])
    assert found["A_ij", "reference"] == ("i: 2 × j: 3", "constant")
    assert found["v_j[1:4]", "reference"] == ("j: 3", "time-dependent")
    assert found["v[0]", "reference"] == ("scalar", "time-dependent")
    assert found["A_ij * v_j[1:4] * v[0]", "block"] == ("2", "time-dependent")


def test_the_tree_shows_a_position_as_it_is_written():
    model = inspection.compile_cell("A_ij { (0..3, 0..3): `a b` = 1, (0:2, 3): 2 }", "", {}).model
    (tensor,) = inspection.Tree(model).unfold()
    assert [block["label"] for block in tensor["children"]] == ["`a b` (0..3, 0..3)", "(0:2, 3)"]


@pytest.mark.filterwarnings("ignore::diffsl_lab.errors.ModelWarning")
@pytest.mark.parametrize("seed", range(20))
def test_the_tree_works_out_what_the_analysis_does(seed):
    random = point_model(seed)
    model = dl.compile(random.source, data=random.data, backend="interpreter")
    tree = inspection.Tree(model)
    numbers = [row["id"] for row in tree.unfold() if row["kind"] == "tensor"]
    for number, definition in zip(numbers, model.ast.definitions, strict=True):
        tensor = model._core.checked.defined[definition.key].tensor
        blocks = (tensor.initial or tensor).blocks
        for row, block in zip(tree.unfold(number), blocks, strict=True):
            (value,) = tree.unfold(row["id"])
            assert value["class"] == row["class"]
            is_summed = "sum over" in row["label"]
            top = block.nodes[block.nodes[-1].args[0]] if is_summed else block.nodes[-1]
            if value["kind"] != "file":
                lengths = sorted(map(int, re.findall(r"\d+", value["shape"])))
                assert lengths == sorted(block.lengths[axis] for axis in top.axes)
