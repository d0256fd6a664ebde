import numpy as np
import pytest

from funcnet import FuncnetError
from funcnet.data.scaling import Scale
from funcnet.data.splits import split_rows
from funcnet.tasks.core.batchers import shuffled_batches

FRACTIONS = {"valid": 0.2, "test": 0.1}


@pytest.mark.parametrize("seed", range(5))
def test_each_class_is_split_in_proportion_and_the_rarest_is_trained_on(seed):
    classes = np.repeat([0, 1, 2], [200, 50, 1])
    rows = split_rows(251, FRACTIONS, seed, classes=classes)
    assert sorted(np.concatenate(list(rows.values()))) == list(range(251))
    counts = {name: np.bincount(classes[part], minlength=3).tolist() for name, part in rows.items()}
    assert counts == {"train": [140, 35, 1], "valid": [40, 10, 0], "test": [20, 5, 0]}


def test_groups_stay_whole_and_later_times_are_held_out():
    keys = np.random.default_rng(0).permutation(np.arange(100) // 5)
    groups = [set(keys[part]) for part in split_rows(100, FRACTIONS, 0, groups=keys).values()]
    assert list(map(len, groups)) == [14, 4, 2]
    assert len(set.union(*groups)) == 20
    times = [set(keys[part]) for part in split_rows(100, FRACTIONS, 0, times=keys).values()]
    assert times == [set(range(14)), {14, 15, 16, 17}, {18, 19}]
    with pytest.raises(FuncnetError, match="too few groups"):
        split_rows(4, {"valid": 0.5}, 0, groups=np.zeros(4))


def test_batches_go_on_from_any_number_and_an_epoch_repeats_no_row():
    def taken(start, count):
        batches = shuffled_batches(11, 3, 0, start)
        return [(rows.tolist(), rng.random()) for (rows, rng), _ in zip(batches, range(count), strict=False)]

    whole = taken(0, 9)
    assert all(taken(start, 9 - start) == whole[start:] for start in range(9))
    assert len({row for rows, _ in whole[3:6] for row in rows}) == 9
    assert whole[0][0] != whole[3][0]


def test_scaling_in_pieces_is_exact_far_from_zero():
    values = np.random.default_rng(0).normal(size=(50, 3)) * [1, 1e-3, 0] + [1e9, 0, 0.1]
    values[3, 1] = np.nan
    scale = Scale.fit(np.array_split(values, 7))
    np.testing.assert_allclose(scale.mean, np.nanmean(values, 0), 1e-12)
    np.testing.assert_allclose(scale.deviation, [*np.nanstd(values, 0)[:2], 1], 1e-6)
    np.testing.assert_allclose(scale.undo(scale.apply(values)), values, 0, 1e-5)
