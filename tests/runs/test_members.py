"""The cheap models and their combination, against slower and plainer ways to the same numbers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax

from edgefuse.data.hashed_counts import count_hashes, scrambled
from edgefuse.runs.members import kernel
from edgefuse.runs.members.calibration import Calibration
from edgefuse.runs.members.committee import MEMBERS
from edgefuse.runs.members.description import Description, Part
from edgefuse.runs.members.intervals import Interval
from edgefuse.runs.members.member import Labels
from edgefuse.runs.members.ridge import Ridge
from edgefuse.runs.members.similarities import Tanimoto
from edgefuse.runs.members.weights import member_weights
from edgefuse.training import Objective, Target


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def hashed(counts):
    rows, columns = (ids.repeat(counts[counts > 0]) for ids in counts.nonzero())
    return count_hashes([rows], [scrambled(columns.astype(np.uint64))], len(counts))


def labelled(values, *targets, folds=3):
    values = np.column_stack(values).astype(float)
    return Labels(Objective(targets), values, np.zeros(values.shape, np.int8), np.arange(len(values)) % folds, 0)


def planted(rng, rows=150, as_numbers=False):
    """A number that adds up two counts, with gaps, and classes that a third count decides."""
    counts = rng.poisson(0.8, (rows, 8))
    number = np.where(np.arange(rows) % 7, counts[:, 0] - counts[:, 1], np.nan)
    labels = labelled([number, counts[:, 2].clip(max=2)], Target("y"), Target("class", "abc"))
    return Description([Part([hashed(counts)], (counts * as_numbers).astype(np.float32))]), labels


def test_tanimoto_is_the_ratio_of_minima_to_maxima(rng):
    fixed, new = (rng.poisson(np.geomspace(9, 0.01, 60), (rows, 60)) for rows in (50, 70))  # common and rare
    fixed[:, -3:], fixed[4], new[2] = 0, 0, 0
    least, most = (choose(new[:, None], fixed).sum(2) for choose in (np.minimum, np.maximum))
    assert Tanimoto(hashed(fixed))(hashed(new)).numpy() == pytest.approx(least / most.clip(min=1))


@pytest.mark.parametrize("name", MEMBERS)
def test_a_member_learns_what_is_planted_and_holds_out_honestly(rng, name):
    description, labels = planted(rng, as_numbers=name == "boosting")  # which reads no counts
    member, held_out = MEMBERS[name].fit(description, labels)
    rows = labels.fold_of_row == 0 if name == "boosting" else slice(None)  # it holds out only those
    for outputs in (held_out, member.outputs(description)):
        assert np.nanmean((outputs[:, 0] - labels.values[:, 0]) ** 2) < 0.4 * np.nanvar(labels.values[:, 0])
        assert (outputs[:, 1:].argmax(1) == labels.values[:, 1])[rows].mean() > 0.7
    noise = labelled([rng.normal(size=len(description))], Target("y"))
    assert np.corrcoef(MEMBERS[name].fit(description, noise)[1][rows, 0], noise.values[rows, 0])[0, 1] < 0.2


def test_both_kernel_solvers_give_what_refitting_each_fold_does(rng):
    points, wanted = torch.from_numpy(rng.normal(size=(30, 3))), torch.from_numpy(rng.normal(size=(30, 2)))
    matrix, rows = torch.cdist(points, points).neg().exp(), np.arange(30)
    ridge = Ridge(lambda some: matrix[some], rows, wanted, 0.3, [rows[:8]])
    refitted = matrix[:8, 8:] @ torch.linalg.solve(matrix[8:, 8:] + 0.3 * torch.eye(22), wanted[8:])
    for solution, held_out in (ridge.exactly(), ridge.on_landmarks(rows)):
        torch.testing.assert_close(matrix @ solution + 0.3 * solution, wanted, atol=1e-3, rtol=0)
        torch.testing.assert_close(held_out[:8], refitted, atol=1e-3, rtol=0)
        assert held_out[8:].isnan().all()


def test_the_kernel_predicts_with_the_similarities_that_it_was_fitted_on(rng):
    parts = [Part([hashed(rng.poisson(1, (20, 8)))], rng.normal(size=(20, 2)).astype(np.float32)) for _ in range(2)]
    similarities, new = kernel._Similarities(Description(parts)[:12]), Description(parts)[12:]
    coefficients = rng.normal(size=(similarities.count, 12, 3))
    expected = np.einsum("snl,slw->nw", np.stack(list(similarities(new))), coefficients)
    assert similarities.times(new, coefficients) == pytest.approx(expected)


def test_a_held_out_landmark_is_predicted_as_a_new_row_would_be(rng):
    points, wanted = torch.from_numpy(rng.normal(size=(30, 3))), torch.from_numpy(rng.normal(size=(30, 1)))
    matrix, rows = torch.cdist(points, points).neg().exp(), np.arange(30)
    _, held_out = Ridge(lambda some: matrix[some, :15], rows, wanted, 0.01, [rows[:5]]).on_landmarks(rows[:15])
    solution, _ = Ridge(lambda some: matrix[some, 5:15], rows[5:], wanted[5:], 0.01, []).on_landmarks(rows[5:15])
    torch.testing.assert_close(held_out[:5], matrix[:5, 5:15] @ solution)


def test_beyond_its_landmarks_the_kernel_still_learns_from_every_row(rng, monkeypatch):
    monkeypatch.setattr(kernel, "MOST_LANDMARKS", 40)
    description, labels = planted(rng)
    member, held_out = kernel.Kernel.fit(description, labels)
    assert len(member.landmarks) == 40
    assert np.nanmean((held_out[:, 0] - labels.values[:, 0]) ** 2) < 0.05


def test_weights_follow_many_rows_and_not_the_luck_of_a_few(rng):
    def weights(rows, errors):
        outputs = [error * rng.normal(size=(rows, 1)) for error in errors]
        return member_weights(outputs, np.zeros(rows), np.zeros(rows))

    assert weights(5000, [1, 2, 100]) == pytest.approx([0.8, 0.2, 0], abs=0.03)
    assert np.std([weights(5, [1, 1])[0] for _ in range(30)]) < 0.15
    assert weights(0, [1, 1, 1]) == pytest.approx([0.5, 0.25, 0.25], abs=0.02)


def test_calibration_undoes_overconfidence_and_an_offset(rng):
    logits = rng.normal(size=(3000, 3))
    labels = labelled([(logits + rng.gumbel(size=logits.shape)).argmax(1)], Target("class", "abc"))
    for outputs, are_logits in ((3 * logits, True), (logits / 4 + [0.5, 0, 0], False)):
        calibrated = Calibration.fit(outputs, labels, are_logits=are_logits)(outputs)
        assert abs(softmax(calibrated, 1) - softmax(logits, 1)).mean() < 0.02
    few = replace(labels, values=logits.argmax(1)[:3, None].astype(float))
    assert Calibration.fit(logits[:3], few, are_logits=True).slopes[0] < 1.5


def test_intervals_cover_nine_in_ten_among_sure_and_unsure_rows(rng):
    cues = rng.normal(size=(8000, 2))
    errors = np.exp(0.6 * cues[:, 1]) * rng.standard_t(4, len(cues))
    is_covered = abs(errors) <= Interval.fit(cues[:2000], errors[:2000]).half_widths(cues)
    for rows in (cues[:, 1] < -0.5, cues[:, 1] > 0.5):
        assert is_covered[2000:][rows[2000:]].mean() == pytest.approx(0.9, abs=0.03)
