"""The word lists of the rule-based planner. Any word that is in none of them can be a subject."""

from genkit.dualopt.english import NUMBERS


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = _set("a an the this these those another his her its their my our your")
VAGUE_COUNTS = {"several": 3, "some": 3, "few": 3, "many": 5, "both": 2, "couple": 2, "pair": 2}

FUNCTION_WORDS = _set("""
    and or but nor with without of in on at by to from for into onto over under above below beneath
    underneath beside besides near next behind between among around against along across through
    during inside outside within atop upon toward towards past off up down out as while when where
    which who whose than like is are was were be been being has have had it they them there here not
    no very so then together alongside amid amidst about after before also all away apart side can
    could will would he she we you i nearby just each that left right
""")

ADJECTIVES = _set("""
    red orange yellow green blue purple pink brown gray grey black white gold golden silver beige
    tan teal turquoise violet crimson maroon navy dark light pale bright vivid vibrant deep warm
    cool cold hot big small large little tiny huge giant tall short long wide narrow thin thick old
    young new modern ancient antique vintage cute pretty happy sad angry sleepy fluffy furry fuzzy
    soft hard smooth rough shiny silky glossy wooden metal metallic plastic round square rectangular
    oval triangular circular striped spotted sweet fresh ripe juicy crisp clean dirty empty full
    open closed cozy sleek elegant delicate intricate rich gentle heavy sharp flat rustic sandy
    rocky snowy rusty dusty sparkling colorful single prickly spiky fragrant curly woolly lovely
    friendly lonely lush calm plush creamy crunchy
""")

# The stems of verbs that prompts use in the present tense; -ing and -ed need no list.
VERBS = _set("""
    sit stand lie lay hang hold wear ride fly swim run walk jump play eat drink look watch sleep
    rest lean carry chase fill cover show contain feature wait float face stare read climb drive
    pull push surround make meet grow shine add say roar bark sing dance smile laugh hide hop crawl
    sniff
""")
PAST_TENSES = _set("""
    sat stood lay hung held wore rode flew swam ran ate drank slept made met grew shone lit took
    gave kept left swept blew threw caught found brought went came rose fell stuck spun built drove
    felt clad set drew broke led sang shown seen taken worn
""")
# They look like a verb, an adjective or an abstraction.
NOUNS = _set("""
    painting building ceiling drawing ring king wing string swing spring thing earring pudding
    duckling dumpling stocking clothing lightning railing awning viking seedling sapling bed shed
    sled seed weed steed reed lighting morning evening setting rendering frosting icing light orange
    table cable turntable timetable stable vegetable jelly lily trolley belly ambulance instrument
    monument ornament apartment pavement carnation potion lotion prism station
""")

SCENES = _set("""
    meadow field forest wood woods jungle desert beach ocean sea lake river pond pool sky space snow
    rain fog mist grass ground floor wall ceiling sand water air street road highway path trail city
    town village countryside park garden yard backyard farm savanna mountain hill valley landscape
    horizon background foreground backdrop room kitchen bathroom bedroom office studio garage pantry
    restaurant cafe classroom library hall hallway market store shop barn pasture playground stadium
    station airport harbor harbour shore coast island cave world sunset sunrise night day morning
    evening afternoon dusk dawn winter summer spring autumn twilight sunlight moonlight distance
    area place home workshop zoo wilderness sidewalk lawn indoors outdoors interior
""")

BODY = _set("head back hand lap shoulder nose mouth arm tail")
CONTAINERS = _set("""
    bowl box basket cup mug glass jar vase bottle pot pan bag backpack suitcase bucket sink tub
    bathtub car boat truck bus cage bed chair nest tree hat shoe pocket drawer window mirror
""")

# Words about the picture, or about things that have no outline.
INTANGIBLE = _set("""
    photo photograph picture image portrait illustration render rendering sketch shot view scene
    close-up closeup style art artwork masterpiece quality detail resolution lighting focus bokeh
    artstation hd uhd hdr 4k 8k 3d watercolor watercolour anime cartoon realism lens color colour
    texture pattern surface shape design display scent aroma smell taste flavor sound melody music
    beauty atmosphere mood feeling sense touch contrast glow shade hue palette variety breeze wind
    time way left right top bottom middle center centre front back corner edge end escape ease feast
    riot choice group lot set expanse terrain wonder symbol challenge adventure shadow environment
    other life nature energy power warmth comfort joy peace cruise picnic party trip journey
    photorealistic realistic cinematic detailed oil
""")
# Before "of", these name the medium and not a subject.
MEDIA = _set("painting drawing poster print")
WORN_AT = {
    thing: place
    for place, things in {
        "head": "hat cap crown helmet tiara bow beret",
        "face": "glasses sunglasses goggles mask headphones",
        "body": "shirt t-shirt jacket coat dress suit sweater hoodie vest tie bowtie scarf",
        "legs": "pants trousers jeans shorts skirt",
    }.items()
    for thing in things.split()
}

STOP_WORDS = FUNCTION_WORDS | DETERMINERS | NUMBERS.keys()
