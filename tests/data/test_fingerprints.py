from collections import Counter

import numpy as np
import pytest

from edgefuse.data import MoleculeFeaturiser
from edgefuse.data.chem import fingerprints as module
from edgefuse.data.text.ngrams import word_counts

Chem = pytest.importorskip("rdkit.Chem")

MOLECULES = ["O", "C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O", "c1ccc2ccccc2c1Cl", "C" * 20, "CCO.CCI"]


def test_counts_and_descriptors_are_those_that_rdkit_finds(monkeypatch):
    from rdkit.Chem import Descriptors

    monkeypatch.setattr(module, "ATOMS_AT_ONCE", 12)
    (substructures, *_, pairs_of_kinds, pairs), descriptors = module.fingerprints(MoleculeFeaturiser()(MOLECULES))
    for row, molecule in enumerate(map(Chem.MolFromSmiles, MOLECULES)):
        atoms, distances = list(molecule.GetAtoms()), Chem.GetDistanceMatrix(molecule)
        kinds = [(a.GetSymbol(), a.GetIsAromatic(), a.GetTotalDegree(), a.GetTotalNumHs()) for a in atoms]
        near = list(zip(*np.nonzero(np.triu(distances <= module.FURTHEST_PAIR)), strict=True))
        of_elements, of_kinds = (
            Counter((*sorted([kinds[i][:size], kinds[j][:size]]), distances[i, j]) for i, j in near) for size in (2, 4)
        )
        assert sorted(pairs[[row]].data) == sorted(of_elements.values())
        assert pairs_of_kinds[[row]].data.tolist() == [1] * len(of_kinds)
        assert substructures[[row]].data.sum() == 5 * len(atoms)
        expected = [len(atoms), sum(a.GetIsAromatic() for a in atoms), Descriptors.NOCount(molecule)]
        assert descriptors[row, :3].tolist() == expected
        assert 100 * descriptors[row, 4] == pytest.approx(Descriptors.HeavyAtomMolWt(molecule), rel=1e-4)
    assert set(substructures[[1]].indices) != set(substructures[[2]].indices)  # the two alanines


def test_roles_and_skeletons_match_more_loosely_than_elements():
    counts, _ = module.fingerprints(MoleculeFeaturiser()(["Clc1ccccc1", "Brc1ccccc1", "OC1CCCCC1", "CCCCCCC"]))
    like_the_first = [[(view[[row]] != view[[0]]).nnz == 0 for row in (1, 2, 3)] for view in counts[1:4]]
    assert like_the_first == [[False, False, False], [True, False, False], [True, True, False]]


def test_pairs_of_words_keep_their_order_and_stay_within_a_text():
    words, pairs, _, _ = word_counts(["Not good, not", "good not", "good"])
    assert [sorted(words[[row]].data) for row in range(3)] == [[1, 1, 2], [1, 1], [1]]
    assert np.diff(pairs.indptr).tolist() == [3, 1, 0] and len(set(pairs.indices)) == 4


def test_forms_share_a_stem_and_a_negation_reaches_four_words_or_the_clauses_end():
    texts = ["charming charmed", "isn't good, but dull", "good", "never a b c d e", "a b c d"]
    words, _, stems, negated = word_counts(texts)
    assert stems[[0]].data.tolist() == [2]
    assert (negated[[1, 3]] != words[[2, 4]]).nnz == 0 and negated[[0, 2, 4]].nnz == 0
