from genkit.cli import options, pictures
from genkit.cli.command import Work
from genkit.diffusion.opening import open_model, require_size


def generate(
    prompt: options.PromptText,
    choice: options.Choosing,
    seeds: options.Seeds,
    sampling: options.SamplingOptions,
    destination: options.Output,
    report: options.Reporting,
) -> Work:
    """Draw a picture from text: the baseline, and the way to try a merged model."""
    targets = pictures.claim(destination, options.checked_prompt(prompt), seeds)
    checkpoint = open_model(choice)
    require_size(checkpoint, sampling.size)
    yield targets.values()

    from genkit.diffusion.generate import generate
    from genkit.diffusion.model import Model

    model = Model.cached(choice, checkpoint)
    pictures.for_each_seed(
        targets,
        lambda seed, target: pictures.save(generate(model, prompt, seed, sampling), target, report),
    )
