"""What a patch's proof imports: twins of models, served on a CPU by the target's own stack."""

from .engine import Engine, Request
from .errors import Fault, NotApplicable, StandInFailure, crash_is_fault
from .model import Prompt, black_and_white, noise
from .stack import require_model
from .standins.scratch import new_folder
from .twin import Twin

__all__ = [
    "Engine",
    "Fault",
    "NotApplicable",
    "Prompt",
    "Request",
    "StandInFailure",
    "Twin",
    "black_and_white",
    "crash_is_fault",
    "new_folder",
    "noise",
    "require_model",
]
