import gc
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import typer.testing
from hypothesis import settings

from genkit.checkpoint.reading import open_checkpoint
from genkit.cli.app import make_app
from genkit.diffusion.model import Model
from genkit.diffusion.settings import ModelChoice
from genkit.mini.figures.data_set import write_figures
from genkit.runtime.device import Precision
from genkit.runtime.errors import GenkitError
from tests import tiny_pipelines
from tests.random_models import SHARED

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

app = make_app()
# The runner would build every command's options again for each of thousands of calls.
typer.testing._get_command = cache(typer.testing._get_command)
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=f"no test data at {SHARED}")


def pytest_collection_finish():
    """Dropping a model collects garbage, which need not walk torch and diffusers each time."""
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or triton reports its objects as leaked


def fetched(name):
    """The model's folder, or a skip."""
    try:
        return open_checkpoint(name).sources[0]
    except GenkitError as error:
        pytest.skip(str(error))


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def ok(self):
        assert self.code == 0, self.err
        return self

    @property
    def paths(self):
        return [Path(line) for line in self.ok.out.splitlines()]

    @property
    def path(self):
        (path,) = self.paths
        return path

    @property
    def record(self):
        return json.loads(self.ok.out)

    @property
    def records(self):
        return [json.loads(line) for line in self.ok.out.splitlines()]

    def refused(self, *words, code=2):
        assert (self.code, self.out) == (code, ""), self.err
        assert "Unexpected" not in self.err and "Traceback" not in self.err, self.err
        for word in words:
            assert word in self.err


def genkit(*arguments, stdin=None):
    """The command, in this process."""
    result = typer.testing.CliRunner().invoke(
        app, [str(argument) for argument in arguments], stdin, catch_exceptions=False
    )
    return Run(result.exit_code, result.stdout, result.stderr)


def genkit_process(*arguments, python=(), **environment):
    command = [sys.executable, *python, "-m", "genkit", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    return Run(done.returncode, done.stdout, done.stderr)


def in_two_processes(*arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return genkit_process(*arguments, python=launcher + loopback, GLOO_SOCKET_IFNAME="lo")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("GENKIT_MODEL", "GENKIT_KEYPOINT_MODEL", "GENKIT_PARSER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GENKIT_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def one_projection(monkeypatch):
    """For tests that are not about a code's looks: one strong projection, and no search."""
    monkeypatch.setattr("genkit.qr.finishing._RISES", (0.4,))


@pytest.fixture
def small_previews(monkeypatch):
    """Two people in a training run's sample grids, which otherwise cost more than its few steps."""
    for method in ("pg2", "dior"):
        monkeypatch.setattr(f"genkit.person.{method}.training._SAMPLES", 2)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A family's folder and pipeline. Copy them before changing them."""

    @cache
    def build(family, **variant):
        folder = tmp_path_factory.mktemp("tiny") / family
        return folder, tiny_pipelines.saved(getattr(tiny_pipelines, family), folder, **variant)

    return build


@pytest.fixture(scope="session")
def figures(tmp_path_factory):
    """A data set of drawn people whom the miniatures have not seen. Copy it before changing it."""
    root = tmp_path_factory.mktemp("data") / "figures"
    write_figures(root, train=4, test=8, seed=7)
    return root


@pytest.fixture(scope="session")
def mini():
    return Model.load(ModelChoice("mini", device="cpu", dtype=Precision.FP32))
