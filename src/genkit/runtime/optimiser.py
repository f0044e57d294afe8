"""One optimiser for a network: Adam, with Muon for its hidden matrices if asked."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


class Optimiser(torch.optim.Optimizer):
    """Muon learns several times as much from a step as Adam does, which a CPU needs."""

    def __init__(
        self, network: nn.Module, betas: tuple[float, float], muon: bool, clip: float | None = None
    ) -> None:
        self.trainable = [p for p in network.parameters() if p.requires_grad]
        super().__init__(self.trainable, {"lr": 0.0})
        tables = {m.weight for m in network.modules() if isinstance(m, nn.Embedding)}
        hidden = [p for p in self.trainable if muon and _is_hidden(p) and p not in tables]
        self._matrices = {p: _matrix(p.detach()) for p in hidden}
        self._clip = clip
        rest = [p for p in self.trainable if p not in self._matrices]
        self._optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(rest, betas=betas)]
        if hidden:
            self._optimisers.append(
                torch.optim.Muon(
                    self._matrices.values(), weight_decay=0.02, adjust_lr_fn="match_rms_adamw"
                )
            )

    def set_lr(self, lr: float) -> None:
        for part in self._optimisers:
            part.param_groups[0]["lr"] = lr

    def step(self, closure: Any = None) -> Any:
        if self._clip:
            nn.utils.clip_grad_norm_(self.trainable, self._clip)
        for parameter, matrix in self._matrices.items():
            matrix.grad = None if parameter.grad is None else _matrix(parameter.grad)
        for part in self._optimisers:
            part.step()

    def flat_state_dict(self) -> dict[str, Tensor]:
        """All its state, flat, as safetensors stores it."""
        return {
            f"{number}.{index}.{name}": value
            for number, part in enumerate(self._optimisers)
            for index, state in part.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_flat_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        for key, value in tensors.items():
            number, index, name = key.split(".")
            part = self._optimisers[int(number)]
            parameter = part.param_groups[0]["params"][int(index)]
            # In the parameter's own memory layout, or the rounding would differ after a resume.
            restored = torch.empty_like(parameter).copy_(value) if value.ndim else value.clone()
            part.state[parameter][name] = restored


def _is_hidden(weight: Tensor) -> bool:
    return weight.ndim >= 2 and min(weight.shape[:2]) >= 16


def _matrix(weight: Tensor) -> Tensor:
    """Muon takes matrices only. A kernel is one in either memory layout, so this is a view."""
    if weight.ndim == 4 and not weight.is_contiguous():
        weight = weight.permute(0, 2, 3, 1)
    return weight.view(len(weight), -1)
