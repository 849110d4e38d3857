from pathlib import Path

from tests.support.processes import finish, started


def test_two_ranks_give_one_ranks_gradients_and_resume_without_a_shared_disk(tmp_path):
    with started(2, Path(__file__).with_name("two_ranks.py"), tmp_path) as processes:
        assert finish(processes) == [(0, "", "")] * 2
    assert [path.name for path in tmp_path.iterdir()] == ["0"]
