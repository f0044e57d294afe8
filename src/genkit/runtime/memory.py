"""How much memory there is, and what fits in it."""

import os
import re
from pathlib import Path


def prefer_huge_pages() -> None:
    """Call before torch loads. Faulting in small pages can cost more than the arithmetic."""
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for this on CUDA only; the other allocators say it in words."""
    said = re.search(r"out of memory|can't allocate memory", str(error))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(said))
