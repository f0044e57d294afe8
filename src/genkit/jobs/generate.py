from genkit.diffusion.opening import open_model, require_size
from genkit.jobs.options import Choosing, Prompted, Sampled, Writing, checked_prompt
from genkit.jobs.report import Report
from genkit.jobs.request import Work
from genkit.jobs.seeds import claim, for_each_seed


class Generate(Prompted, Choosing, Sampled, Writing):
    """Draw a picture from text (txt2img)."""

    command = "generate"

    def work(self, report: Report) -> Work:
        choice, sampling = self.choice, self.sampling
        targets = claim(self.destination, checked_prompt(self.prompt), self.seed)
        checkpoint = open_model(choice)
        require_size(checkpoint, sampling.size)
        yield targets.values()

        from genkit.diffusion.generate import generate
        from genkit.diffusion.model import Model

        model = Model.cached(choice, checkpoint)
        for_each_seed(
            targets,
            report,
            lambda seed, target: self.save(
                generate(model, self.prompt, seed, sampling), target, report
            ),
        )
