"""Says which builds of our kernels this machine should have.

It goes by the machine, and not by what was built, since a failed build must fail the tests.
"""

import platform
import shutil
import sys

import torch

from backtrail.llm_backends.local.native.library import BUILDS

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
OWN_BUILDS = [
    name
    for name, needs in BUILDS.items()
    if sys.platform == "linux"
    and shutil.which("gcc")
    and all(map(torch.cpu.get_capabilities().get, needs))
]
