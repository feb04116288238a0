import pytest

import rlexp
from rlexp.cli.main import main


@pytest.fixture(autouse=True)
def _minaris_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.fixture(scope="session")
def expert(tmp_path_factory):
    """Makes an experiment's run, and a dataset from it, once."""
    pytest.importorskip("minari")
    root = tmp_path_factory.mktemp("experts")

    def dataset(experiment, *flags):
        run, out = root / experiment, root / "-".join([experiment, "data", *flags])
        if not run.exists():
            rlexp.train(
                [
                    f"+experiment={experiment}",
                    "topology=inline",
                    "logger=none",
                    "eval.every_frames=null",
                    f"run_dir={run}",
                ]
            )
        assert out.exists() or main(["record", str(run), "--out", str(out), *flags]) == 0
        return out

    return dataset
