import sys

import matplotlib
import pytest

from priorly.cli.main import main

matplotlib.use("agg")


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Run the command line in this process and in a scratch folder. Return what it wrote to its two streams."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, *more, status=0):
        monkeypatch.setattr(sys, "argv", ["priorly", *line.split(), *more])
        with pytest.raises(SystemExit) as ended:
            main()
        written = capfd.readouterr()
        assert ended.value.code == status, written.err
        return written

    return run
