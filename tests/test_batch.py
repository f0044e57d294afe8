import csv
import gc
import io
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from genkit.diffusion.model import Model
from genkit.jobs import layout
from genkit.jobs.batch.job_file import SPACES, read_lines, split_words
from genkit.jobs.batch.ordering import Rounds
from genkit.jobs.batch.record import Record
from genkit.jobs.batch.template import read_rows
from genkit.jobs.words import Call
from genkit.runtime import progress
from genkit.runtime.recipe import describe_picture
from tests.conftest import genkit, in_two_processes
from tests.random_models import pixels

QUICK = "-m mini --steps 2"
texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))


def batch(*lines, options=()):
    Path("jobs.txt").write_text("\n".join(lines))
    return genkit("batch", "jobs.txt", *options)


def pictures(folder="."):
    return sorted(path.name for path in Path(folder).glob("*.png"))


@given(st.lists(texts, min_size=1))
def test_a_line_splits_as_the_shell_would(words):
    assert split_words("genkit scan " + shlex.join(words)) == ("scan", *words)


def test_comments_continuations_and_line_endings():
    text = (
        "# a \\\r\n\r\nscan http://a#b \\\r\n  'x # y' # why\rscan a > log\nscan it's\nscan “a b”"
    )
    jobs = read_lines(text)
    assert [(job.number, job.words) for job in jobs[:1]] == [(3, ("scan", "http://a#b", "x # y"))]
    assert [(job.number, job.fault[:8]) for job in jobs[1:]] == [
        (5, "No shell"),
        (6, "No closi"),
        (7, "It has c"),
    ]


@given(st.lists(st.text("ab '\"#\n\u00a0", min_size=1), min_size=1))
def test_quoted_text_may_span_lines(words):
    jobs = read_lines(f"scan {shlex.join(words)}\nscan next")
    assert [job.words for job in jobs] == [("scan", *words), ("scan", "next")]
    assert jobs[1].number == 2 + "".join(words).count("\n")


def test_a_contact_card_is_one_job():
    (job,) = read_lines("qrart --url=\"BEGIN:VCARD\r\n\r\n# O'Hara\r\nEND:VCARD\" # it's hers")
    assert job.words == ("qrart", "--url=BEGIN:VCARD\n\n# O'Hara\nEND:VCARD")


@pytest.mark.parametrize("bad", ["scan it's", 'scan "a cat -o a.png', "scan 'a cat"])
def test_stray_quotes_do_not_join_jobs(bad):
    jobs = read_lines(f"{bad}\nscan ok # \\\n{bad}\nscan 'a b' \"c d\"")
    assert [job.words for job in jobs] == [(), ("scan", "ok"), (), ("scan", "a b", "c d")]
    assert ("apostrophe" in jobs[0].fault) == ("'" in bad)


@pytest.mark.parametrize("space", "\u00a0\u202f\u3000\u200b\ufeff")
def test_an_unseen_space_separates_words_unless_it_is_quoted(space):
    (job,) = read_lines(f"qrart --url https://a.example{space} --prompt{space}'a{space}b'{space}")
    assert job.words == ("qrart", "--url", "https://a.example", "--prompt", f"a{space}b")


def rows(text, *options):
    return read_rows(text, Call(("qrart",), options))


@pytest.mark.parametrize(
    "row",
    ["a,", "a", "a,\u00a0", "a,\u200b", "a,#N/A", "a,#REF!", "a,#NV", "a,#WERT!", "a,Err:502"],
)
def test_a_row_without_a_cell_that_the_template_needs_is_refused(row):
    bad, good = rows(f"name,id\n{row}\nb,7", ("--url", "https://a.example/t/{id}"))
    assert "'id' cell" in bad.fault and good.words[1] == "--url=https://a.example/t/7"


def test_an_optional_cell_may_be_empty_and_then_so_may_its_option():
    options = ("--url", "x{tail?}"), ("--seed", "{seed?}"), ("--prompt", "{Why?}")
    sheet = "tail,seed,why?\n,,a\n/1,2,b\n/1,2,"
    empty, full, bad = rows(sheet, *options)
    assert empty.words == ("qrart", "--url=x", "--prompt=a", "--")
    assert full.words == ("qrart", "--url=x/1", "--seed=2", "--prompt=b", "--")
    assert "'why?' cell is empty" in bad.fault


@pytest.mark.parametrize("output", ["{b?}/a.png", "out/{b?}.png", ".{b?}./a.png", "out/{b?}"])
def test_an_optional_cell_cannot_move_the_output(output):
    assert "without a name" in rows("a,b\n1,", ("--output", output))[0].fault


@pytest.mark.parametrize("title", ["Links", "Links;;", "Link;;", "Spring, 2027\n\nBy: me;v2;x;y"])
def test_a_title_above_the_columns_names_is_passed_over(title):
    (job,) = rows(f"{title}\nname;link;note\nmenu;a,b;link", ("--url", "{link}"))
    assert (job.words[1], job.number) == ("--url=a,b", 3 + title.count("\n"))


def test_every_jobs_notice_is_shown_once(monkeypatch):
    real = layout.to_json

    def noticing(boxes):
        progress.notice("Mind this.")
        progress.notice("Mind this.")
        return real(boxes)

    monkeypatch.setattr(layout, "to_json", noticing)
    told = batch("layout 'a cat'", "layout 'a dog'").ok.err.splitlines()[:-1]
    assert told == ["Note: Line 1: Mind this.", "Note: Line 2: Mind this."]


@given(texts.filter(lambda text: text.strip(SPACES)), st.sampled_from(",;\t"))
def test_a_cell_is_one_value_and_stays_in_the_output_folder(cell, delimiter):
    sheet = io.StringIO()
    csv.writer(sheet, delimiter=delimiter).writerows([["Other", "Text"], ["x", cell]])
    template = Call(
        ("generate",), (("--negative", "{text}"), ("--output", "out/{Text}")), ("{text}",)
    )
    (job,) = read_rows(sheet.getvalue(), template)
    command, negative, output, end, prompt = job.words
    assert (command, negative, end, prompt) == (
        "generate",
        f"--negative={cell.strip(SPACES)}",
        "--",
        cell.strip(SPACES),
    )
    assert Path(output.removeprefix("--output=")).resolve().parent == Path("out").resolve()


def test_rounds_keep_dependencies_and_gather_models():
    rounds = Rounds()
    rounds.add("a1", "a", [], ["out/1.png"])
    rounds.add("b1", "b", [], ["out/2.png"])
    rounds.add("scores", None, ["out"], [])
    rounds.add("a2", "a", [], ["else/3.png"])
    rounds.add("a3", "a", [], ["./out/4.png"])
    assert rounds.in_order() == [["a1", "a2", "b1"], ["scores"], ["a3"]]


@pytest.fixture
def loads(monkeypatch):
    names, real = [], Model.load.__func__
    monkeypatch.setattr(Model, "load", classmethod(lambda *a: names.append(a[1].name) or real(*a)))
    return names


def test_bad_lines_are_reported_first_and_the_rest_run_with_one_load_a_model(loads):
    done = batch(
        f"genkit generate 'a cat' {QUICK} -s 1 -o 1.png",
        "generate 'a cat' -m mini-night --steps 2 -o 2.png",
        f"generate 'a cat' {QUICK} --stepz 2",
        f"dualopt 'a cat and a dog' {QUICK} -o 4.png",
        "generate 'a cat' -m nowhere.safetensors",
        f"generate 'a dog' {QUICK} -o 1.png",
        "batch jobs.txt",
        "generate --help",
        "pose",
    )
    assert (done.code, done.out.split(), loads) == (
        1,
        ["1.png", "4.png", "2.png"],
        ["mini", "mini-night"],
    )
    assert [line.split(":")[1] for line in done.err.splitlines()[:-1]] == [
        f" Line {n}" for n in (3, 5, 6, 7, 8, 9)
    ]
    assert "3 done, 6 failed" in done.err
    assert pixels("1.png") == pixels(genkit("generate", "a cat", *QUICK.split(), "-s", 1).path)


def test_a_later_line_can_use_what_an_earlier_one_makes():
    lines = (
        "merge mini mini-night -o dusk",
        "generate 'a cat' -m dusk --steps 2 -o a.png",
        "inspect a.png",
    )
    records = batch(*lines, options=["--json"]).records
    assert [record["line"] for record in records] == [1, 2, 3]
    assert records[2]["recipe"]["model"]["name"] == "dusk"


def test_a_spreadsheet_as_excel_saves_it():
    rows = 'Name;Prompt\r\n../Zoë;"--force; a ""cat"""\r\n;\r\n/etc/x;"a\nfrog"\r\n;a dog\r\n'
    Path("list.csv").write_text(rows, encoding="utf-8-sig", newline="")
    done = genkit(
        "batch", "list.csv", "--template", f"generate {{prompt}} {QUICK} -o out/{{name}}.png"
    )
    assert done.code == 1 and "Row 5" in done.err and pictures("out") == ["__Zoë.png", "_etc_x.png"]
    assert describe_picture(Path("out/__Zoë.png"))["recipe"]["prompt"] == '--force; a "cat"'


@pytest.mark.parametrize(
    ("content", "template", "said"),
    [
        (b"a\nx", "generate {b}", "{b}"),
        (b"a\nx", "generate cat --{a}", "no option"),
        (b"a\nx", "{a} cat", "not a command"),
        (b"a,a\nx,y", "generate {a}", "Two columns"),
        (b'a\n"x\ny', "generate {a}", "quotes"),
        (b"a\n", "generate {a}", "no job"),
        ("a\nZoë".encode("cp1252"), "generate {a}", "CSV UTF-8"),
        (b"a\nx", None, "--template"),
    ],
)
def test_a_spreadsheet_that_cannot_be_used_is_named(content, template, said):
    Path("list.csv").write_bytes(content)
    genkit("batch", "list.csv", *(["--template", template] if template else [])).refused(said)


def test_stdin_dry_run_and_doing_only_what_is_left():
    lines = f"generate 'a cat' {QUICK}\ngenerate 'a cat' {QUICK}\n"
    assert "2 to do" in genkit("batch", "--dry-run", stdin=lines).ok.err and not pictures()
    first, second = genkit("batch", "-", stdin=lines).paths
    assert "2 done before" in genkit("batch", stdin=lines).ok.err
    second.unlink()
    assert len(genkit("batch", stdin=lines).paths) == 1 and first.exists()
    assert len(genkit("batch", "--force", stdin=lines).paths) == 2


def test_mending_a_line_leaves_the_others_done():
    good = f"generate 'a cat' {QUICK} -o a.png"
    assert batch("generat x", good).code == 1
    assert batch(f"generate 'a dog' {QUICK} -o b.png", "", good).path == Path("b.png")


def test_a_stop_between_writing_and_noting_loses_and_doubles_nothing(monkeypatch):
    real, line = Record.done, f"dualopt 'a cat' {QUICK} --size 32 -s 1-3 --explain"

    def stop(self, key, seed, *made):
        if seed == 2:
            raise KeyboardInterrupt
        real(self, key, seed, *made)

    with monkeypatch.context() as patch:
        patch.setattr(Record, "done", stop)
        assert batch(line).code == 130
    assert len(batch(line).paths) == 4
    assert pictures() == [f"a-cat-{n}{end}.png" for n in (1, 2, 3) for end in ("-explained", "")]


def test_after_a_kill_the_same_command_does_the_rest():
    Path("jobs.txt").write_text("layout 'a cat' -o out/\n" * 300)
    with subprocess.Popen(
        [sys.executable, "-m", "genkit", "batch", "jobs.txt"], stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and len(pictures("out")) < 20:
            time.sleep(0.005)
        process.kill()
    assert 0 < len(genkit("batch", "jobs.txt").paths) <= 281
    assert len([Image.open(path).verify() for path in Path("out").glob("*.png")]) == 300


def test_jobs_leave_nothing_in_memory(monkeypatch):
    counts, real = [], Record.done

    def counting(self, key, seed, *made):
        if seed is None and key.endswith(("-3", "-9")):
            gc.collect()
            counts.append(len(gc.get_objects()))
        real(self, key, seed, *made)

    monkeypatch.setattr(Record, "done", counting)
    assert batch(*[f"dualopt 'a cat' {QUICK} --size 32"] * 9).ok
    assert counts[1] - counts[0] < 30


def test_two_processes_do_each_job_once_although_one_fails():
    Path("bad.png").write_text("no")
    Path("jobs.txt").write_text("scan bad.png\n" + "layout 'a cat' -o out/\n" * 9)
    done = in_two_processes("batch", "jobs.txt")
    assert done.code == 1 and done.err.count("Line 1:") == 1
    assert len(pictures("out")) == len(set(done.out.split())) == 9
    records = [path.read_text().count('"done"') for path in Path(".genkit-batch").rglob("*.jsonl")]
    assert sorted(records) == [4, 5]
    assert "9 done before" in genkit("batch", "jobs.txt").err


def test_a_job_is_not_done_once_another_has_replaced_its_output():
    assert batch("layout 'a cat' -o a.png").ok and batch("layout 'a dog' -o a.png --force").ok
    assert "a.png exists" in batch("layout 'a cat' -o a.png").err


def test_a_job_does_not_run_on_the_stale_output_of_one_that_failed():
    assert batch("layout 'a cat' -o up.png").ok
    done = batch("layout 'a dog' --size 5 -o up.png", "inspect up.png", options=["--force"])
    done.refused("Line 2: It needs up.png, and line 1 failed", code=1)


def test_force_never_replaces_another_jobs_input():
    Image.new("RGB", (8, 8)).save("in.png")
    done = batch("inspect in.png", "layout 'a cat' -o in.png", options=["--force"])
    assert "Line 1 reads in.png" in done.err and Image.open("in.png").size == (8, 8)


def test_two_jobs_cannot_share_an_output_even_if_one_must_wait():
    lines = "layout 'a cat' -o a.png", "layout 'a dog' -o b.png", "scan a.png -o b.png"
    batch(*lines, options=["--force", "--dry-run"]).refused("Line 3: Line 2 writes", code=1)


def test_a_dry_run_finds_what_cannot_run():
    lines = (
        "scan no.png",
        "inspect no.png",
        f"generate cat {QUICK} --size 33",
        "layout cat --device cuda:99",
    )
    batch(*lines, "layout cat -o ''", options=["--dry-run"]).refused("5 failed", code=1)


def test_a_columns_name_may_hold_spaces_and_apostrophes():
    Path("list.csv").write_text("Who's  there,name\na cat,Acme Inc.")
    done = genkit("batch", "list.csv", "--template", "layout {who's there} -o {name}.png")
    assert done.path == Path("Acme Inc..png")
