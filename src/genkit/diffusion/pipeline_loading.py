"""A diffusers pipeline, built from a checkpoint within the memory that there is."""

import inspect
from typing import Any

import accelerate
import diffusers
import transformers

from genkit.checkpoint.model import MODEL_INDEX, TRANSFORMER, VAE, Checkpoint, Layout
from genkit.diffusion.backbones.family import PipelineFamily, component_classes, network_names
from genkit.diffusion.networks import load_network, load_pretrained, load_processor
from genkit.diffusion.settings import ModelChoice
from genkit.runtime import memory
from genkit.runtime.errors import InputError


def pipeline_class(checkpoint: Checkpoint) -> Any:
    name = checkpoint.config(MODEL_INDEX).get("_class_name")
    kind = _library_class(checkpoint, "diffusers", str(name))
    if not issubclass(kind, diffusers.DiffusionPipeline):
        raise InputError(f"{checkpoint.name} is a {name}, not a pipeline that genkit can run.")
    return kind


def _library_class(checkpoint: Checkpoint, library: str, name: str) -> Any:
    """Only from diffusers or transformers. diffusers' own loader imports what the index says."""
    # An index may name the package of one pipeline, such as stable_diffusion, as a library.
    modules = {"diffusers": diffusers, "transformers": transformers}
    kind = getattr(modules.get(library) or getattr(diffusers.pipelines, library, None), name, None)
    if not isinstance(kind, type) or not hasattr(kind, "from_pretrained"):
        raise InputError(
            f"{checkpoint.name} needs {library}.{name}, which is not in the installed diffusers or "
            "transformers. Upgrade them; genkit runs no code from a model's folder."
        )
    return kind


class PipelineLoader:
    """Loads each component when it is first needed. Where they do not all fit, one stage's
    networks are dropped for the next's, and are read from disk again when their turn returns."""

    def __init__(self, family: PipelineFamily, choice: ModelChoice) -> None:
        self._checkpoint, self._low_memory = family.checkpoint, choice.low_memory
        self._kind = pipeline_class(self._checkpoint)
        self._classes = {
            name: _library_class(self._checkpoint, *entry)
            for name, entry in component_classes(self._checkpoint).items()
        }
        self._parameters = {
            name: sum(weight.count for weight in self._checkpoint.component(name).values())
            for name in network_names(self._checkpoint)
        }
        self._stages = family.stages()
        largest = max(map(self._count, self._stages))
        self.hardware = memory.hardware_for(
            self._checkpoint.name, largest, choice.device, choice.dtype
        )
        self.in_turn = choice.low_memory or not self._fits(list(self._parameters))
        self.loaded: dict[str, Any] = {}

    def _count(self, networks: list[str]) -> int:
        return sum(self._parameters[name] for name in networks)

    def _fits(self, networks: list[str]) -> bool:
        return memory.fits_on_device(self._count(networks), self.hardware)

    def pipeline(self, stage: list[str], **given: Any) -> Any:
        """With the networks of `stage`, and None for the others."""
        others = self._parameters.keys() - set(stage)
        if self.in_turn and others & self.loaded.keys():
            self.loaded = {name: part for name, part in self.loaded.items() if name not in others}
            memory.release(self.hardware)
        index = self._checkpoint.config(MODEL_INDEX)
        for name, parameter in inspect.signature(self._kind).parameters.items():
            if name in given:
                continue
            if name in self._classes:
                given[name] = None if name in others else self.component(name)
            elif name in index or parameter.default is parameter.empty:
                given[name] = None if index.get(name) == [None, None] else index.get(name)
        return self._kind(**given)

    def component(self, name: str) -> Any:
        if name not in self.loaded:
            self.loaded[name] = self._load(name)
        return self.loaded[name]

    def _load(self, name: str) -> Any:
        kind, checkpoint = self._classes[name], self._checkpoint
        if name not in self._parameters:
            return load_processor(kind, checkpoint, name)
        streamed = name != VAE and any(name in s and not self._fits(s) for s in self._stages)
        hardware = self.hardware.on_host() if streamed else self.hardware
        if issubclass(kind, transformers.PreTrainedModel):
            network = load_pretrained(kind, checkpoint, name, hardware)
        else:
            # A single file's config is borrowed, and may be of a variant with fewer layers.
            exact = name == TRANSFORMER and checkpoint.layout is Layout.FILE
            network = load_network(kind, checkpoint, name, hardware, exact)
        if name == VAE and self._low_memory and hasattr(network, "enable_tiling"):
            network.enable_tiling()
        # Too large for the GPU even alone: each layer goes there only while it runs.
        return accelerate.cpu_offload(network, self.hardware.device) if streamed else network
