"""A kill, a full disk and Ctrl-C at each file operation of saving, in turn.

Each try is a forked process, whose operations are counted by an audit hook (PEP 578).
"""

import ctypes
import errno
import itertools
import multiprocessing.forkserver
import os
import shutil
import signal
import stat
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

import pytest
import typer

from genkit.cli.app import make_app
from genkit.runtime import renaming, scratch
from genkit.runtime.errors import GenkitError
from genkit.runtime.output import Destination

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

OPERATIONS = {"open", "fcntl.flock", "write", "fsync", "rename"} | {
    f"os.{name}" for name in ("mkdir", "rename", "link", "remove", "rmdir", "chmod", "chown")
}
UNREACHED, FAILED = 10, 11
# Not conftest's app: the process that is forked imports this module, and must not import torch.
COMMAND = typer.main.get_command(make_app())


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


each_fault = pytest.mark.parametrize("fault", [kill, full_disk, ctrl_c])


def announced(name, function):
    """For operations that raise no audit event of their own."""
    return lambda *arguments: sys.audit(name) or function(*arguments)


@pytest.fixture(scope="module", autouse=True)
def small_process_to_fork():
    """This one holds torch and models, and takes many times as long."""
    multiprocessing.forkserver.set_forkserver_preload([__name__])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        multiprocessing.forkserver.ensure_running()


def survives(action, fault, step):
    """Whether `action` got through all its operations before the one that would fail."""
    arguments = action, fault, step, ctypes.CDLL
    child = multiprocessing.get_context("forkserver").Process(target=faulty, args=arguments)
    child.start()
    child.join()
    assert child.exitcode in (0, UNREACHED, FAILED, -signal.SIGKILL), f"crashed at step {step}"
    return child.exitcode == UNREACHED


def faulty(action, fault, step, library):
    count, code, ctypes.CDLL = 0, 1, library

    def audit(event, arguments):
        nonlocal count
        # Of the files that are opened, those to write count: an import is no part of saving.
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if fault is full_disk and event in ("os.remove", "os.rmdir"):  # they need no room
            return
        if event in OPERATIONS and (count := count + 1) == step:
            fault()

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.fsync = announced("fsync", os.fsync)
        renaming._rename = announced("rename", renaming._rename)
        sys.addaudithook(audit)
        action()
        code = UNREACHED if count < step else 0
    except (OSError, KeyboardInterrupt):
        code = FAILED if count >= step else 1
    finally:
        os._exit(code)


def after_each_fault(prepare, action, fault, monkeypatch):
    """Yields in a folder of its own after each try."""
    root = Path.cwd()
    for step in itertools.count(1):
        (root / str(step)).mkdir()
        monkeypatch.chdir(root / str(step))
        prepare()
        if survives(action, fault, step):
            assert step > 4
            return
        scratch.sweep.cache_clear()  # as in a new process
        if fault is ctrl_c:
            assert not list(Path().rglob("*.partial")), step
        yield
        assert not list(Path().rglob("*.partial")), step


def snapshot(path):
    files = [file for file in (path, *path.rglob("*")) if file.is_file()]
    return {str(f.relative_to(path)): f.read_bytes() for f in files} if path.exists() else None


def content(is_folder, version):
    names = ("config.json", "unet/weights") if is_folder else (".",)
    return dict.fromkeys(names, version)


def put(files, root):
    for name, data in files.items():
        if not (root / name).parent.exists():
            (root / name).parent.mkdir(parents=True)
        with (root / name).open("wb", buffering=0) as file:
            for half in (data[:2], data[2:]):
                announced("write", file.write)(half)


def target(is_folder, force=True):
    destination = Destination("out.bin", force)
    return (
        destination.model_folder("x", [], lambda _: []) if is_folder else destination.file("x.bin")
    )


def save(is_folder, force=True):
    return target(is_folder, force).write(lambda made: put(content(is_folder, b"newer"), made))


def no_library(*_, **__):
    return None


@pytest.fixture(params=["atomic", "plain"])
def system(request, monkeypatch):
    """A file system with renameat2's flags, or one without them."""
    if request.param == "plain":
        monkeypatch.setattr(ctypes, "CDLL", no_library)
    return request.param


@each_fault
@pytest.mark.parametrize("is_folder", [False, True], ids=["file", "folder"])
@pytest.mark.parametrize("replaces", [False, True], ids=["new", "force"])
def test_the_old_output_or_the_new_is_whole(replaces, is_folder, system, fault, monkeypatch):
    out, new = Path("out.bin"), content(is_folder, b"newer")
    old = content(is_folder, b"older") if replaces else None

    def prepare():
        if old:
            put(old, out)
            out.chmod(0o700)

    for _ in after_each_fault(prepare, partial(save, is_folder, replaces), fault, monkeypatch):
        aside = snapshot(Path("out.bin.old-1"))
        if aside and fault is kill and system == "plain":
            assert aside == old and snapshot(out) in (None, new)
        else:
            assert snapshot(out) in (old, new)
        # A new output that got its name is done, and is replaced like any other only by force.
        assert snapshot(save(is_folder, replaces or snapshot(out) == new)) == new


def run():
    return COMMAND.main(["batch", "jobs.txt", "--record", "record"], standalone_mode=False)


@each_fault
def test_a_batch_does_the_rest_and_nothing_twice(fault, monkeypatch):
    jobs = "layout cat --layout boxes.json --size 512x32 -o {}\n".format
    boxes = '{{"boxes": [{{"phrase": "cat", "box": [0, 0, {}, 1]}}]}}'.format

    def prepare():
        shutil.copytree(start, ".", dirs_exist_ok=True)

    (start := Path("start").resolve()).mkdir()
    with chdir(start):  # one job has an output that is out of date, and the other is new
        Path("boxes.json").write_text(boxes(0.5))
        Path("jobs.txt").write_text(jobs("out/a.png"))
        assert not run()
        Path("boxes.json").write_text(boxes(0.9))
        Path("jobs.txt").write_text(jobs("out/a.png") + jobs("out/"))
    prepare()
    assert not run()
    old, new = snapshot(start / "out"), snapshot(Path("out"))
    assert new.keys() == {"a.png", "cat-layout.png"} and new["a.png"] != old["a.png"]
    for _ in after_each_fault(prepare, run, fault, monkeypatch):
        found = {path.name: path.read_bytes() for path in Path("out").glob("*.png")}
        assert "a.png" in found and found.items() <= old.items() | new.items()
        assert not run() and snapshot(Path("out")) == new


def test_a_run_leaves_alone_what_another_is_still_writing():
    def fill(made):
        made.write_text("slow")
        scratch.sweep.cache_clear()
        save(is_folder=False)

    assert Destination("slow.bin").file("x.bin").write(fill).read_text() == "slow"


def test_the_only_copies_that_an_earlier_release_left_are_not_swept():
    put({"replaced/weights": b"older"}, Path(".genkit-k3x9_a1b.partial"))
    save(is_folder=True)
    assert Path(".genkit-k3x9_a1b.partial/replaced/weights").exists()


@pytest.mark.parametrize("is_folder", [False, True], ids=["file", "folder"])
def test_a_name_that_is_taken_at_the_last_moment_is_left_alone(is_folder, system):
    put(content(is_folder, b"mine"), Path("mine"))
    put(content(is_folder, b"theirs"), Path("theirs"))
    with pytest.raises(FileExistsError):
        renaming.to_free_name(Path("mine"), Path("theirs"))
    assert snapshot(Path("theirs")) == content(is_folder, b"theirs")


@pytest.mark.parametrize("force", [False, True])
def test_a_file_that_is_put_in_the_folder_during_the_run_is_not_lost(force):
    Path("out.bin").mkdir()
    checked = target(is_folder=True, force=force)
    Path("out.bin/notes.txt").write_text("mine")
    with pytest.raises(GenkitError, match=r"notes\.txt appeared"):
        checked.write(Path.mkdir)
    assert Path("out.bin/notes.txt").exists()


@pytest.mark.parametrize(
    "modes", [{".": 0o600}, {".": 0o444}, {".": 0o700, "unet": 0o750, "unet/weights": 0o600}]
)
def test_force_keeps_the_mode_of_what_it_replaces(modes):
    is_folder, out = len(modes) > 1, Path("out.bin")
    put(content(is_folder, b"older"), out)
    for name, mode in modes.items():
        (out / name).chmod(mode)
    assert snapshot(save(is_folder)) == content(is_folder, b"newer")
    assert {name: stat.S_IMODE((out / name).stat().st_mode) for name in modes} == modes


def test_force_keeps_the_group_that_the_mode_is_meant_for():
    groups = {1} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("in no second group")
    Path("out.bin").touch()
    shutil.chown("out.bin", group=min(groups))
    assert save(is_folder=False).stat().st_gid == min(groups)
