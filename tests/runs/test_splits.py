import numpy as np
import pytest

from edgefuse.runs.splits import Splitter


def splitter(groups, strata=None, seed=0):
    return Splitter(lambda: groups, np.zeros_like if strata is None else np.array(strata).take, seed)


@pytest.mark.cases(200, sample=30)
def test_every_row_is_in_one_part_with_its_group_and_no_part_is_empty(seed):
    random = np.random.default_rng(seed)
    groups = np.concatenate([np.arange(6), random.zipf(1.5, random.integers(0, 200))])
    rows, folds = np.arange(len(groups)), [None, 3][seed % 2]
    splits = splitter(groups, random.integers(0, 4, len(rows)), seed).draw(rows, folds)
    for split in splits:
        assert sorted(np.concatenate(list(split.values()))) == rows.tolist()
        assert all(map(len, split.values()))
        assert sum(len(set(groups[part])) for part in split.values()) == len(set(groups))
    if folds:
        assert sorted(np.concatenate([split["test"] for split in splits])) == rows.tolist()


def test_each_class_has_its_share_and_the_seed_decides():
    classes, rows = np.repeat([0, 1, 2], [900, 80, 20]), np.arange(1000)
    first, again, other = (splitter(rows, classes, seed).draw(rows, None)[0] for seed in (1, 1, 2))
    assert [np.bincount(classes[part]).tolist() for part in first.values()] == [[720, 64, 16], *[[90, 8, 2]] * 2]
    assert first["test"].tolist() == again["test"].tolist() != other["test"].tolist()


def test_large_groups_train():
    groups = np.concatenate([np.repeat([-1, -2], 300), np.arange(400)])
    [split] = splitter(groups).draw(np.arange(1000), None)
    assert [len(part) for part in split.values()] == [800, 100, 100]


@pytest.mark.parametrize("folds", [None, 2])
def test_a_column_keeps_its_test_rows_and_validation_comes_from_train(folds):
    parts, rows = np.array(["train"] * 20 + ["test"] * 5), np.arange(25)
    for split in splitter(rows).follow(rows, parts, folds):
        assert split["test"].tolist() == list(range(20, 25))
        assert len(split["validation"]) == (10 if folds else 2) == 20 - len(split["train"])


def test_too_few_groups_are_refused():
    with pytest.raises(ValueError, match="3 parts: there are 10, in 2 groups"):
        splitter([0, 1] * 5).draw(np.arange(10), None)


@pytest.mark.cases(200, sample=30)
def test_a_class_with_a_group_for_each_part_is_in_every_part(seed):
    random, folds = np.random.default_rng(seed), [None, 3][seed % 2]
    groups = np.arange(300) if seed % 3 else random.integers(0, 60, 300)
    labels = np.zeros((300, 6), np.int32)
    for column, chosen in zip(labels.T, random.choice(np.unique(groups), (6, 3), replace=False), strict=True):
        for group in chosen:
            column[random.choice(np.flatnonzero(groups == group))] = 1
    splits = Splitter(lambda: groups, np.zeros_like, seed, labels).draw(np.arange(300), folds)
    for split in splits:
        assert sum(len(set(groups[part])) for part in split.values()) == len(set(groups))
        assert labels[split["train"]].any(0).all() and labels[split["test"]].any(0).all()
        assert labels[split["validation"]].any(0).all()
        assert len(split["test"]) == pytest.approx(100 if folds else 30, abs=1 if seed % 3 else 20)


def test_a_class_that_is_too_rare_goes_to_training_and_then_to_the_test():
    classes, rows = np.repeat([0, 1, 2], [97, 2, 1])[:, None], np.arange(100)
    for seed in range(10):
        [split] = Splitter(lambda: rows, np.zeros_like, seed, classes).draw(rows, None)
        counts = [np.bincount(classes[part, 0], minlength=3).tolist() for part in split.values()]
        assert counts == [[78, 1, 1], [10, 0, 0], [9, 1, 0]]
