from fuzzing import exercise, mutant


def test_a_mutated_model_compiles_or_is_rejected_and_nothing_else():
    models = 0
    for seed in range(800):
        print(seed, repr(mutant(seed)))
        models += exercise(mutant(seed))
    assert 80 < models < 720
