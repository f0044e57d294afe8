"""What every command promises, checked on real processes."""

import json
import re
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import qrcode
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

from docs.reference import reference
from genkit.cli.app import make_app
from genkit.runtime.models import BUILT_IN
from tests.conftest import genkit, genkit_process
from tests.random_models import snapshot

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["scan", "code.png", "--map"],
        ["inspect", "mini"],
        ["inspect", "code.png"],
        ["layout", "a cat and a dog"],
        ["merge", "mini", "mini-night", "--dry-run"],
        ["qrart", "--url", "x", "--image", "code.png"],
    ],
    ids=" ".join,
)
def test_light_commands_never_import_torch(arguments):
    qrcode.make("hello").save("code.png")
    imports = genkit_process(*arguments, python=["-X", "importtime"]).ok.err
    assert "| genkit.cli.app" in imports and not re.search(r"\| +torch$", imports, re.M)


def test_stdout_holds_only_the_path_and_stderr_nothing():
    run = genkit_process("dualopt", "a cat", "--steps", 1, "-s", 1, "-q", GENKIT_MODEL="mini")
    assert (run.code, run.out, run.err) == (0, "a-cat-1.png\n", "")


def test_an_unreachable_hub_is_an_error_that_offers_the_miniature_and_a_cache_still_works(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path),
        }
        genkit_process("generate", "a cat", **hub).refused(
            "stable-diffusion-v1-5", "--model mini", code=1
        )
        cached = snapshot(tmp_path, "some/model")
        cached.parent.mkdir()
        cached.symlink_to(BUILT_IN / "mini")
        assert (
            genkit_process("inspect", "some/model", "--json", **hub).record["kind"]
            == "Stable Diffusion"
        )


_EXITS_AFTER_A_LIBRARY = """
import atexit, sys
from genkit.cli import app
class Library:
    def __del__(self, write=sys.stdout.write):
        write("freed")
def command(prog_name):
    app.library = Library()
    atexit.register(print, "cleaned up", end="")
    sys.exit(3)
app.make_app = lambda words: command
app.main()
"""


def test_the_command_runs_exit_handlers_and_keeps_its_status_but_frees_nothing():
    done = subprocess.run([sys.executable, "-c", _EXITS_AFTER_A_LIBRARY], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, b"cleaned up", b"")


@pytest.mark.parametrize("command", [[], ["scan"], ["tryon"], ["tryon", "run"]], ids=str)
def test_help_shows_no_flag_as_taking_a_value(command):
    shown = CliRunner().invoke(make_app(), [*command, "--help"]).output
    assert "--help" in shown and "bool" not in shown.lower()


def test_a_missing_verb_is_named():
    done = CliRunner().invoke(make_app(), ["tryon", "me.jpg", "--top", "shirt.jpg"])
    assert done.exit_code == 2 and "tryon run" in done.output


def test_a_traceback_needs_debug(monkeypatch):
    monkeypatch.setattr("genkit.jobs.inspect.describe_model", lambda _: 1 / 0)
    run = genkit("inspect", "mini")
    assert run.code == 1 and "--debug" in run.err
    for arguments in (("--debug", "inspect", "mini"), ("inspect", "mini", "--debug")):
        with pytest.raises(ZeroDivisionError):
            genkit(*arguments)


def test_running_out_of_memory_says_what_to_try(monkeypatch):
    monkeypatch.setattr(
        "genkit.jobs.inspect.describe_model", lambda _: torch.empty(2**60, dtype=torch.uint8)
    )
    genkit("inspect", "mini").refused("--low-memory", code=1)


@pytest.fixture
def overwriting():
    """A merge that would replace an earlier output, and a check that everything is still whole."""
    save_file({"w": torch.ones(4_000_000)}, "a.safetensors")
    Path("out.safetensors").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    yield "merge", "a.safetensors", "a.safetensors", "-o", "out.safetensors", "--force"
    assert {path: path.read_bytes() for path in Path().glob("[!.]*")} == before


_STALLS_WHILE_WRITING = """
import pathlib, signal, time
from genkit.checkpoint import safetensors_file as file
from genkit.cli.app import main
signal.signal(signal.SIGINT, signal.default_int_handler)
stored, calls = file._stored, []
def stall(*arguments):
    calls.append(1)
    if len(calls) == 5:
        print("writing", flush=True)
    time.sleep(0.2 * (len(calls) >= 5))
    return stored(*arguments)
file._stored = stall
main()
"""


@pytest.mark.parametrize(
    "how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name
)
def test_a_kill_while_writing_loses_nothing(overwriting, how):
    command = [sys.executable, "-c", _STALLS_WHILE_WRITING, *overwriting]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "writing\n"
        process.send_signal(how)
    if how != signal.SIGKILL:
        assert process.returncode == 130 and not list(Path().glob(".*"))


def test_a_disk_that_fills_while_writing_loses_nothing(overwriting):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    command = [sys.executable, "-m", "genkit", *overwriting]
    done = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 1 and "Make room" in done.stderr and not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("redirection", "code", "said"),
    [(">&-", 1, "stdout is closed"), (">/dev/full", 1, "a.png was saved"), ("2>/dev/full", 0, "")],
)
def test_a_stream_that_cannot_be_written_is_named(redirection, code, said):
    if "full" in redirection and not Path("/dev/full").exists():
        pytest.skip("no /dev/full")
    Path("jobs.txt").write_text("layout 'a cat' -o a.png")
    shell = ["sh", "-c", f'"$0" -m genkit batch jobs.txt {redirection}', sys.executable]
    done = subprocess.run(shell, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (code, code) and said in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="file names are always Unicode elsewhere")
def test_a_name_that_the_locale_cannot_spell_is_blamed_on_the_locale():
    qrcode.make("hello").save("é.png")
    Path("jobs.txt").write_text("scan é.png\nlayout cat -o ü.png\nlayout 'a café' -o out/")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    batch = genkit_process("batch", "jobs.txt", **ascii_only)
    assert batch.code == 1 and batch.err.count("LC_ALL=C.UTF-8") == 3
    genkit_process("layout", "a café", **ascii_only).refused("LC_ALL=C.UTF-8")


def test_doctor_reports_the_machine_and_what_is_cached():
    snapshot(Path("cache"), "masterful/gligen-1-4-generation-text-box").mkdir(parents=True)
    weights = snapshot(Path("cache"), "stable-diffusion-v1-5/stable-diffusion-v1-5")
    weights.parent.mkdir()
    weights.symlink_to(BUILT_IN / "mini")
    done = genkit_process(
        "doctor",
        "generate",
        "dualopt",
        "--fetch",
        "--json",
        HF_HUB_CACHE="cache",
        HF_HUB_OFFLINE="1",
    )
    record = json.loads(done.out)
    assert list(record["cached_models"].values()) == [True, False]
    assert done.code == 1 and "gligen" in done.err and "v1-5" not in done.err
    assert "cpu" in record["devices"] and record["free_gb"]["here"] > 0


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("try", "tryon"), ("pose train --pre", "--preset"), ("generate x --sampler un", "unipc")],
)
def test_the_shell_completes_commands_options_and_choices(typed, offered):
    asked = {"COMP_WORDS": f"genkit {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert genkit_process(_GENKIT_COMPLETE="complete_bash", **asked).ok.out.split() == [offered]


def test_the_command_reference_is_what_help_says():
    assert (ROOT / "docs/commands.md").read_text() == reference(), "make reference"
