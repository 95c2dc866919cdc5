import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ldct_core.errors import FedctError
from ldct_server.backup import back_up, restore
from ldct_server.home import ServerHome, ServerSettings
from tests.support.federation import add_job, tiny_job
from tests.support.scripted import last_weights, run, site


def new_home(folder, database_url=None):
    return ServerHome.create(
        folder, ServerSettings(host="localhost", port=1, dashboard_port=2, database_url=database_url)
    )


@pytest.mark.parametrize("moves_to", [True, False])
def test_a_backup_taken_in_a_job_continues_to_the_same_model(tmp_path, database_url, moves_to):
    home, file = new_home(tmp_path / "old", None if moves_to else database_url), tmp_path / "backup"
    backing_up = site(lambda number, weights: (number == 3 and back_up(home, file)) or np.ones_like(weights))
    with home.workspace() as workspace:
        job = run(workspace, tiny_job(rounds=5), a=backing_up)
        expected = last_weights(workspace, job)
    assert file.stat().st_mode & 0o077 == 0 and database_url.encode() not in file.read_bytes()
    restored = restore(file, tmp_path / "new", database_url if moves_to else None)
    assert (restored.folder / "authority.key").read_bytes() == (home.folder / "authority.key").read_bytes()
    with restored.workspace() as workspace:
        assert workspace.store.jobs.get(job).round == 2
        assert np.array_equal(last_weights(workspace, run(workspace, job, a=site())), expected)
        assert workspace.store.audit.verify().entries > 8
    with pytest.raises(FedctError, match="is in use"):
        restore(file, tmp_path / "third", database_url)
    assert not (tmp_path / "third").exists()


def test_backups_beside_a_fast_job_are_whole(tmp_path):
    home = new_home(tmp_path / "home")
    with home.workspace() as workspace, ThreadPoolExecutor(1) as pool:
        job = add_job(
            workspace.store, tiny_job(rounds=60, aggregation={"momentum": 0, "learning_rate": 0.01})
        )
        running, count = pool.submit(run, workspace, job, a=site()), 0
        while not running.done():
            back_up(home, file := tmp_path / f"backup{(count := count + 1)}")
            with restore(file, tmp_path / f"home{count}").workspace() as copy:
                assert all(path.is_file() for path in copy.files_of(copy.store.jobs.get(job), ()))
        running.result()


def test_a_damaged_or_newer_backup_is_named_and_leaves_nothing(tmp_path):
    back_up(new_home(tmp_path / "home"), file := tmp_path / "backup")
    content = file.read_bytes()
    for damaged in (content[:-200], content[:5000] + b"damage" + content[5006:]):
        file.write_bytes(damaged)
        with pytest.raises(FedctError, match="not a whole FedCT backup"):
            restore(file, tmp_path / "new")
        assert not (tmp_path / "new").exists()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("backup.json", '{"format_version": 2}')
    with pytest.raises(FedctError, match="Upgrade FedCT"):
        restore(file, tmp_path / "new")
