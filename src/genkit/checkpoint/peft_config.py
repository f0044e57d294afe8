"""PEFT keeps an adapter's alpha in a config, where kohya has a tensor for each module."""

import json
import re
from dataclasses import dataclass
from typing import Any

from genkit.checkpoint.folder import ADAPTER_CONFIG
from genkit.checkpoint.model import Checkpoint
from genkit.runtime.errors import InputError

_METADATA_KEY = "lora_adapter_metadata"
# With any of these, merge_and_unload() is not W + scale · B · A.
_VARIANTS = (
    "use_dora", "use_qalora", "use_bdlora", "alora_invocation_tokens", "arrow_config",
    "kasa_config", "layer_replication", "target_parameters",
)  # fmt: skip
_CHANGES_THE_BASE = re.compile(r"pissa|olora|corda|loftq|lora_ga|astra", re.I)


@dataclass(frozen=True)
class PeftConfig:
    adapter: str
    entries: dict[str, Any]  # a pipeline's have the component in front: `unet.lora_alpha`

    @classmethod
    def of(cls, adapter: Checkpoint) -> "PeftConfig":
        """From PEFT's own file, or the metadata that diffusers writes. Empty if there is none."""
        try:
            stored = dict(json.loads(adapter.metadata.get(_METADATA_KEY, "{}")))
        except (ValueError, TypeError) as error:
            raise InputError(f"{_METADATA_KEY} in {adapter.name} is damaged ({error}).") from error
        entries = adapter.config(ADAPTER_CONFIG) or stored
        for key, value in entries.items():
            setting = key.rpartition(".")[2]
            if (setting in _VARIANTS and value) or (
                setting == "init_lora_weights" and _CHANGES_THE_BASE.match(str(value))
            ):
                raise InputError(
                    f"{adapter.name} is not a plain LoRA ({setting} is {value}). "
                    "Bake it with peft's merge_and_unload()."
                )
        return cls(adapter.name, entries)

    def get(self, component: str, setting: str) -> Any:
        return self.entries.get(f"{component}.{setting}", self.entries.get(setting))

    def scale(self, component: str, module: str, rank: int) -> float:
        """alpha / rank, or alpha / √rank for rsLoRA. `module` is its name inside the component."""
        try:
            patterns = (self.get(component, "alpha_pattern") or {}).items()
            own = (alpha for key, alpha in patterns if re.match(rf"(.*\.)?({key})$", module))
            alpha = next(own, self.get(component, "lora_alpha"))
            power = 0.5 if self.get(component, "use_rslora") else 1
            return 1.0 if alpha is None else float(alpha / rank**power)
        except (re.error, TypeError, AttributeError) as error:
            raise InputError(f"The config of {self.adapter} is damaged ({error}).") from error
