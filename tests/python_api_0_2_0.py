"""All five methods from Python, on the miniatures."""

from pathlib import Path

from genkit.diffusion.model import Model
from genkit.diffusion.settings import ModelChoice
from genkit.dualopt.generate import dualopt
from genkit.dualopt.grounding import open_grounded
from genkit.dualopt.planners.choosing import Planner
from genkit.merge.saving import prepare_merge
from genkit.merge.settings import MergeSettings, Ratios
from genkit.person.dior.dressing import TryOnModel
from genkit.person.dior.wardrobe import Layer, plan_outfit
from genkit.person.estimators import Estimators
from genkit.person.parses import Part
from genkit.person.pg2.transfer import PoseModel
from genkit.person.photos import read_photo
from genkit.person.posing import read_poses
from genkit.person.runs import open_run
from genkit.qr.from_picture import from_picture
from genkit.runtime.device import choose
from genkit.runtime.output import Destination

merged = prepare_merge(["mini", "mini-night"], MergeSettings(Ratios(unet=0.5)), Destination()).run()

choice = ModelChoice(str(merged))
model = Model.load(choice, open_grounded(choice))
prompt = "a cat and a rabbit"
dualopt(model, prompt, Planner().plan(prompt), seed=1).save(Path("pets.png"))

from_picture(Path("pets.png"), "https://example.com").save(Path("pets-qr.png"))

people, estimators = Path(__file__).with_name("people"), Estimators()
wearer = read_photo(people / "wearer.png", estimators, with_parse=True)
donor = read_photo(people / "donor.png", estimators, with_parse=True)

poser = PoseModel.load(open_run("mini", "pose"), choose())
(posed,) = poser.transfer(wearer, read_poses(people / "donor.png", estimators))
posed.save(Path("posed.png"))

dresser = TryOnModel.load(open_run("mini", "tryon"), choose())
dresser.dress(plan_outfit(wearer, [Layer(Part.TOP, donor)])).picture.save(Path("dressed.png"))
