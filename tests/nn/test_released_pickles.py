import gzip
import pickle
from pathlib import Path

from torch.testing import assert_close


def test_layers_and_models_that_the_first_release_pickled_whole_give_its_results():
    stored = pickle.loads(gzip.decompress(Path(__file__).with_name("released-layers.pickle.gz").read_bytes()))
    assert len(stored) == 9
    for name, (layer, arguments, expected) in stored.items():
        assert_close(layer(*arguments), expected, msg=name)
