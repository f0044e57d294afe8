"""Two CUDA cards that compute on the CPU, and refuse what real ones refuse.

`python -m tests.pretend_gpu COMMANDS.json` runs each command, and prints what it did as a line of
JSON. It patches torch for good, so it needs a process of its own. Of genkit, only some sizes
are patched: the benchmark's prompt sets, training's sample grids and the QR projections tried.
"""

import gc
import json
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import torch.utils._device
import torch.utils.checkpoint
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten, HOST = torch.ops.aten, torch.device("cpu")
TAKE_HOST_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
PRODUCTS = (aten.convolution, aten.addmm, aten.mm, aten.bmm)


class Seen:
    """`products` has the card and dtype of each convolution and matrix product."""

    products = set()  # noqa: RUF012
    differentiating = False  # autograd asks the driver for a card's stream, so it is told `cpu`


class CardTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values, number):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(
            cls, *layout, dtype=values.dtype, device="cuda:0", dispatch_device=True
        )
        tensor.on_host, tensor.number = values, number
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})

    # These make tensors below the dispatcher, where they would reach for the real driver.
    def __getitem__(self, index):
        return super().__getitem__(as_tensors(index))

    def __setitem__(self, index, value):
        super().__setitem__(as_tensors(index), value)

    def new_tensor(self, data, dtype=None):
        return torch.tensor(data, dtype=dtype or self.dtype).to(self.device)

    def tolist(self):
        return self.cpu().tolist()


def as_tensors(index):
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(
        torch.as_tensor(p) if isinstance(p, list | tuple | np.ndarray) else p for p in parts
    )


def mapped(kind, change, value):
    """torch's own `tree_map_only` would take most of the time."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([mapped(kind, change, one) for one in value])
    if type(value) is dict:
        return {name: mapped(kind, change, one) for name, one in value.items()}
    return value


@cache
def is_functional(operator):
    schema = operator._schema
    return not any(one.alias_info for one in (*schema.arguments, *schema.returns))


def require_one_device(operator, args, tensors):
    family = operator.overloadpacket
    if family is aten.copy_ or Seen.differentiating:
        return
    if family in TAKE_HOST_INDICES and isinstance(args[0], CardTensor):
        tensors = [args[0], *(x for x in args[2:] if isinstance(x, torch.Tensor))]
    target = args[0] if operator._schema.is_mutable else None
    # A scalar on the host may be read, but not written to.
    places = {
        f"cuda:{x.number}" if isinstance(x, CardTensor) else x.device
        for x in tensors
        if x.ndim or isinstance(x, CardTensor) or x is target
    }
    if len(places) > 1:
        raise RuntimeError(f"{operator} got tensors on {sorted(map(str, places))}")


def on_the_host(operator, args, kwargs):
    """Only CUDA's softmax takes fp16 and gives fp32."""
    args, kwargs = mapped(CardTensor, lambda x: x.on_host, (args, kwargs))
    family = operator.overloadpacket
    if kwargs.get("device"):
        kwargs["device"] = HOST
    if family in (aten._softmax, aten._log_softmax) and args[2]:
        return operator(args[0].float(), args[1], False)
    if family in (aten._softmax_backward_data, aten._log_softmax_backward_data):
        return operator(*args[:3], args[0].dtype).to(args[3])
    if family in (*PRODUCTS, aten.convolution_backward) and args[0].dtype is torch.float16:
        # A CPU's own fp16 products are very slow. A card accumulates in fp32 too.
        args = mapped(torch.Tensor, widened, args)
        return mapped(torch.Tensor, torch.Tensor.half, operator(*args, **kwargs))
    return operator(*args, **kwargs)


def widened(tensor):
    if tensor.dtype is not torch.float16:
        raise RuntimeError(f"A product got both float16 and {tensor.dtype}")
    return tensor.float()


def dispatch(operator, args, kwargs):
    if operator is torch.ops.prim.device.default:
        return HOST if Seen.differentiating else torch.device("cuda", args[0].number)
    tensors = []
    mapped(torch.Tensor, tensors.append, (args, kwargs))
    cards, asked = [x.number for x in tensors if isinstance(x, CardTensor)], kwargs.get("device")
    if asked and not Seen.differentiating:
        number = (asked.index or 0) if asked.type == "cuda" else None
    else:
        number = cards[0] if cards else 0 if Seen.differentiating else None
    if number is None and not cards:
        return operator(*args, **kwargs)
    if kwargs.get("generator") is not None:
        raise RuntimeError("A generator on the CPU cannot draw on a card")
    require_one_device(operator, args, tensors if cards else [])
    if operator.overloadpacket in PRODUCTS and not Seen.differentiating:
        Seen.products.add(f"cuda:{number} {args[0].dtype}")
    result = on_the_host(operator, args, kwargs)
    if operator.overloadpacket is aten.copy_:
        return args[0]
    if number is None or result is None:
        return result
    result = mapped(torch.Tensor, lambda x: CardTensor(x, number), result)
    is_new = not cards or is_functional(operator)
    return result if is_new else return_and_correct_aliasing(operator, args, kwargs, result)


class Everywhere(TorchDispatchMode):
    """For operators that make a tensor on a card from none."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})


def pretend_driver():
    properties = SimpleNamespace(name="Pretend", total_memory=2**33, major=8, minor=0)
    answers = {
        "is_available": True,
        "device_count": 2,
        "current_device": 0,
        "get_device_capability": (8, 0),
        "get_device_properties": properties,
        "get_device_name": properties.name,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
    }
    quiet = ("_lazy_init", "init", "set_device", "synchronize", "manual_seed_all", "empty_cache")
    for name, answer in (answers | dict.fromkeys(quiet)).items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch._C._ensureCUDADeviceGuardSet()
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.utils._device._device_constructors()  # it remembers the functions that are replaced next
    for name in ("tensor", "as_tensor"):
        setattr(torch, name, copying(getattr(torch, name)))


def copying(make):
    def made(*args, device=None, **kwargs):
        on_card = device is not None and torch.device(device).type == "cuda"
        return make(*args, **kwargs).to(device) if on_card else make(*args, device=device, **kwargs)

    return made


def pretend_autograd():
    run_backward = torch.autograd._engine_run_backward

    def backward(*args, **kwargs):
        before, Seen.differentiating = Seen.differentiating, True
        try:
            return run_backward(*args, **kwargs)
        finally:
            Seen.differentiating = before

    torch.autograd._engine_run_backward = backward
    torch.autograd.set_multithreading_enabled(False)
    torch.utils.checkpoint._allowed_determinism_checks_to_fns["default"] = lambda _: None
    # The engine leaves CUDA's streams alone if another accelerator is registered.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("pretend")
    torch.accelerator.current_accelerator = lambda *_, **__: torch.device("cuda")
    torch.accelerator.current_stream = lambda *_: SimpleNamespace(is_capturing=lambda: False)


if __name__ == "__main__":
    # These look for a card as they load, and must find none.
    import accelerate  # noqa: F401
    import diffusers.models.unets  # noqa: F401
    import torchvision  # noqa: F401

    from genkit.dualopt.prompt_sets import PromptSet
    from genkit.person.dior import training as dior
    from genkit.person.pg2 import training as pg2
    from genkit.qr import finishing
    from tests.conftest import genkit

    PromptSet.prompts = lambda _: ["a cat and a dog", "a bird and a frog"]
    dior._SAMPLES = pg2._SAMPLES = 2
    finishing._RISES = (0.4,)
    pretend_driver()
    pretend_autograd()
    gc.freeze()
    with Everywhere():
        for words in json.loads(Path(sys.argv[1]).read_text()):
            Seen.products.clear()
            done = genkit(*words)
            print(json.dumps(vars(done) | {"products": sorted(Seen.products)}), flush=True)
