import contextlib

import pytest

from diffsl_lab import CompileError
from diffsl_lab.analysis import analyse
from diffsl_lab.syntax import parse
from fuzzing import networks, tables, texts


@pytest.mark.parametrize(("kind", "count"), [(texts, 800), (tables, 300), (networks, 30)])
def test_damaged_input_works_or_is_refused_and_nothing_else(kind, count):
    accepted = sum(map(kind.check, range(count)))
    assert 0.1 * count < accepted < 0.9 * count


def test_every_addition_to_the_language_stands_in_many_sound_mutants():
    sound = []
    for text in map(texts.mutant, range(1500)):
        with contextlib.suppress(CompileError):
            analyse(parse(text, data=texts.DATA))
            sound.append(set(texts.TOKEN.findall(text)))
    words = [*texts.OPERATORS, "not", "mod", "atan2", "hypot", "inf", "interp1d", "`k_on`"]
    assert [word for word in words if sum(word in tokens for tokens in sound) < 3] == []
