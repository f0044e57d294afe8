"""Every command, and its `api` function, on a usual input and on one ten times as large.

Usage: python -m benchmarks.commands [COMMAND…]

A command is timed as a whole process. Its function is timed in a process that has called it once.
"""

import contextlib
import json
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.measuring import GENKIT, measure, row
from genkit.jobs.commands import COMMANDS

URL = "https://example.org/menu?table=12"
PROMPT = "'a bear and a turtle' -m mini"
# What grows, and the command at size n, which is 1 or 10. `inputs(n)` makes the files.
CASES = {
    "generate": ("1 seed", f"{PROMPT} -s 1-{{n}}"),
    "dualopt": ("1 seed", f"{PROMPT} -s 1-{{n}}"),
    "layout": ("140 characters", "{caption}"),
    "eval": ("10 pictures", "drawn"),
    "benchmark": ("66 prompts", "run -m mini --set animals --mode text --steps 1 -s 1-{n}"),
    "qrart": ("1 megapixel", f"--url {URL} --image picture.jpg"),
    "scan": ("1 megapixel", "code.jpg"),
    "annotate": ("2 photos", "photos"),
    "figures": ("10 people", "--people {n}0"),
    "pose run": ("1 megapixel", "me.jpg --pose friend.jpg --no-check"),
    "pose train": ("4 steps", "people --steps {steps} --features none"),
    "pose eval": ("4 pairs", "people --limit {steps} --sample 0"),
    "tryon run": ("1 megapixel", "me.jpg --top friend.jpg --no-check"),
    "tryon train": ("4 steps", "people --steps {steps} --features none"),
    "tryon eval": ("4 photos", "people --limit {steps} --sample 0"),
    "merge": ("150 MB", "a.safetensors b.safetensors -o out.safetensors"),
    "lora extract": ("150 MB", "b.safetensors --base a.safetensors -o out.safetensors"),
    "lora merge": ("9 MB", "lora.safetensors lora.safetensors:0.5 --rank 64 -o out.safetensors"),
    "lora resize": ("9 MB", "lora.safetensors --rank 16 -o out.safetensors"),
    "sweep": ("2 cells", "mini mini-night --prompt 'a bear' --x unet=0,1 --y seed=1-{n}"),
    "diff": ("150 MB", "a.safetensors b.safetensors"),
    "convert": ("150 MB", "a.safetensors --dtype bf16 -o out.safetensors"),
    "inspect": ("10 files", "downloads"),
    "batch": ("20 jobs", "jobs.txt"),
    "replay": ("1 megapixel", "code.png"),
    "doctor": ("no input", ""),
}
_SENTENCE = "An old fisherman in a yellow coat mends a net beside a sleeping dog, while two gulls "
_SENTENCE += "watch, "
_STYLE = "soft morning light, muted colours, 35mm film, "


def run(line):
    subprocess.run([*GENKIT, *shlex.split(line), "-q"], check=True, stdout=subprocess.DEVNULL)


def enlarged(source, name, megapixels):
    picture = Image.open(source).convert("RGB")
    factor = (megapixels * 1e6 / (picture.width * picture.height)) ** 0.5
    picture.resize([round(side * factor) for side in picture.size]).save(name, quality=92)


def pictures(n):
    import skimage.data

    Image.fromarray(skimage.data.immunohistochemistry()).save("source.png")
    enlarged("source.png", "picture.jpg", n)
    run(f"qrart --url {URL} --image picture.jpg -o code.png")
    enlarged("code.png", "code.jpg", n)


def drawn(n):
    run(f"generate {PROMPT} --steps 2 -s 1-{10 * n} -o drawn/")


def photos(n):
    from tests.random_models import SHARED

    found = sorted((SHARED / "data/people/ccp_full/test/photos").iterdir())[::-1]
    enlarged(found[0], "me.jpg", n)
    enlarged(found[1], "friend.jpg", n)
    Path("photos").mkdir()
    for photo in found[: 2 * n]:
        shutil.copyfile(photo, Path("photos", photo.name))


def people(n):
    run(f"figures --people {20 * n} -s 5 -o people")


def models(n):
    """A transformer of no known family, with two blocks for each n."""
    from benchmarks.merge import write

    layers = {"qkv": (5376, 1792), "proj": (1792, 1792), "up": (7168, 1792), "down": (1792, 7168)}
    modules = {
        f"diffusion_model.blocks.{i}.{name}": shape
        for i in range(2 * n)
        for name, shape in layers.items()
    }
    for seed, name in enumerate("ab"):
        write(name, {f"model.{m}.weight": shape for m, shape in modules.items()}, "F16", seed)
    factors = {f"{m}.lora_A.weight": (80, shape[1]) for m, shape in modules.items()}
    factors |= {f"{m}.lora_B.weight": (shape[0], 80) for m, shape in modules.items()}
    write("lora", factors, "F16", 3)


def downloads(n):
    from benchmarks.merge import listed_shapes, write

    Path("downloads").mkdir()
    lora = write("download", listed_shapes("lora_sd15_kohya"), "F16", 1)
    for number in range(10 * n):
        Path(f"downloads/{number}.safetensors").hardlink_to(lora)


def jobs(n):
    lines = (f"layout 'a cat and a dog' -o plans/{number}.png\n" for number in range(20 * n))
    Path("jobs.txt").write_text("".join(lines))


MAKERS = {
    "picture.jpg": pictures, "code.jpg": pictures, "code.png": pictures, "drawn": drawn,
    "me.jpg": photos, "photos": photos, "people": people, "a.safetensors": models,
    "lora.safetensors": models, "downloads": downloads, "jobs.txt": jobs,
}  # fmt: skip


def words(command, n):
    """With its inputs made in the working folder."""
    caption = (_SENTENCE + _STYLE * 30)[: 140 * n]
    line = CASES[command][1].format(n=n, steps=4 * n, caption=shlex.quote(caption))
    for word in MAKERS.keys() & shlex.split(line):
        if not Path(word).exists():
            MAKERS[word](n)
    Path("out.safetensors").unlink(missing_ok=True)
    return [*command.split(), *shlex.split(line)]


def function_name(command):
    return command.removesuffix(" run").replace(" ", "_")


def time_function(command, result):
    """In a process of its own. The peak is the highest so far."""
    from genkit import api
    from genkit.jobs.words import parse

    function, costs = getattr(api, function_name(command)), []
    for n in (1, 1, 10):
        with contextlib.chdir(str(n)):
            given = parse(words(command, n), COMMANDS).given
            start = time.perf_counter()
            function(**given)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
            costs.append((time.perf_counter() - start, peak))
    Path(result).write_text(json.dumps(costs[1:]))


def report(name, usual, costs):
    cells = (f"{seconds:.2f} s, {peak:,.0f} MiB" for seconds, peak in costs)
    row(name, usual, *cells, f"{costs[1][0] / costs[0][0]:.1f}")


def starting():
    def least(*command):
        return min(measure(*command).seconds for _ in range(5))

    torch = least(sys.executable, "-c", "import torch")
    row("Start", "Time", f"Over `import torch` ({torch:.2f} s)")
    light = "layout cat", "inspect mini", "merge mini mini-night --dry-run", "scan --help"
    for line in ("--help", "generate --help", *light):
        seconds = least(*GENKIT, *line.split())
        row(f"`genkit {line}`", f"{seconds:.2f} s", f"{seconds / torch:.2f}")


def main(chosen):
    from genkit import api

    assert CASES.keys() == COMMANDS.keys()
    row("Command", "Usual input", "Usual", "Ten times", "Growth")
    for command in chosen or CASES:
        costs = []
        for n in (1, 10):
            Path(str(n)).mkdir(exist_ok=True)
            with contextlib.chdir(str(n)):
                cost = measure(*GENKIT, *words(command, n))
            costs.append((cost.seconds, cost.mebibytes))
        report(f"`{command}`", CASES[command][0], costs)
        if hasattr(api, name := function_name(command)):
            measure(sys.executable, __file__, "--function", command, "costs.json")
            report(f"`api.{name}`", "", json.loads(Path("costs.json").read_text()))
    if not chosen:
        starting()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--function"]:
        time_function(*sys.argv[2:])
    else:
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            main(sys.argv[1:])
