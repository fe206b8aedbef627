"""How a pass shows itself to the terminal and the system."""

import signal
import threading
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer


class Progress(Callback):
    """Moves a bar on by so much work for each batch."""

    def __init__(self, bar: Any, work: float) -> None:
        self.bar = bar
        self.work = work

    def on_test_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.update(self.work)


class Interruptible(Callback):
    """Makes SIGTERM and Ctrl-C act as they did before the Trainer started. Lightning would end with success.

    Every file appears whole or not at all, so there is nothing to tidy up first.
    """

    def __init__(self) -> None:
        self.handlers = {sign: signal.getsignal(sign) for sign in (signal.SIGTERM, signal.SIGINT)}

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Put back the signal handlers that Lightning has just replaced."""
        if threading.current_thread() is threading.main_thread():
            for sign, handler in self.handlers.items():
                signal.signal(sign, handler or signal.SIG_DFL)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Raise a KeyboardInterrupt again, before Lightning can turn it into an exit."""
        if isinstance(exception, KeyboardInterrupt):
            self.on_test_start(trainer, pl_module)
            raise exception
