import pytest

from fuzzing import networks, tables, texts


@pytest.mark.parametrize(("kind", "count"), [(texts, 800), (tables, 300), (networks, 30)])
def test_damaged_input_works_or_is_refused_and_nothing_else(kind, count):
    accepted = sum(map(kind.check, range(count)))
    assert 0.1 * count < accepted < 0.9 * count
