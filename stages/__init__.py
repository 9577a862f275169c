"""The pipeline's stages and commands: the only code that knows DVC and the project's paths.

Importing this package configures the process, which must happen before torch is imported.
"""

import gc
import io
import signal
import sys
import warnings
from collections.abc import Callable
from types import TracebackType

from seqgen.errors import UserError
from seqgen.runtime import configure_memory, configure_openmp


def run_command(main: Callable[..., None]) -> None:
    """Call `main` with the command-line arguments. SIGTERM raises `KeyboardInterrupt` in it, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main(*sys.argv[1:])
    gc.freeze()  # at exit, collecting the objects of torch and MLflow would add a second to every stage


def handle_uncaught_exception(
    error_class: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """Print a user error, a system error or an interruption without a traceback, also during an import."""
    if isinstance(error, KeyboardInterrupt):
        print("Stopped. Run the same command again to resume.", file=sys.stderr)
    elif isinstance(error, UserError | OSError):
        print(error, file=sys.stderr)
    else:
        sys.__excepthook__(error_class, error, traceback)


sys.excepthook = handle_uncaught_exception
warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
if isinstance(sys.stdout, io.TextIOWrapper):
    sys.stdout.reconfigure(errors="replace")  # not every terminal's encoding has Chinese
configure_openmp()
configure_memory()
