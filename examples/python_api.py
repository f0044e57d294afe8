"""All five methods from Python, on the miniatures."""

from pathlib import Path

from genkit import api

dusk = api.merge("mini", "mini-night", unet=0.5)
pets = api.dualopt("a cat and a rabbit", model=dusk, seed=1)
pets.save("pets.png")

api.qrart("https://example.com", image=pets).save("pets-qr.png")
assert api.scan("pets-qr.png").payload == "https://example.com"

people = Path(__file__).with_name("people")
wearer, donor = people / "wearer.png", people / "donor.png"
api.pose(wearer, donor, model="mini").save("posed.png")
api.tryon(wearer, top=donor, model="mini").save("dressed.png")
api.tryon(wearer, top=donor).save("warped.png")  # with no model, the photos' own pixels are warped
