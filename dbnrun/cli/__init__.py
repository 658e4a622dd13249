"""The `dbnrun` command. Each command imports what it needs, so that `--help` is instant."""

import io
import os
import signal
import sys
from typing import Any

import click

from dbnrun import __version__
from dbnrun.cli import inference, labels, study, train, unsupervised
from dbnrun.errors import ConfigError, DbnrunError, format_error
from dbnrun.io.compilation_notice import announce_compilation

_COMPILING_NOTE = "compiling kernels for this machine; later runs will reuse them"


class _Group(click.Group):
    """Turns every expected failure into one line and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        if sys.stdout is None:
            click.echo("Error: standard output is closed", err=True)
            ctx.exit(1)
        if isinstance(sys.stdout, io.TextIOWrapper):  # labels may be in any script, in any locale
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        previous = signal.signal(signal.SIGTERM, _raise_interrupt)
        try:
            with announce_compilation(lambda: click.echo(_COMPILING_NOTE, err=True)):
                return super().invoke(ctx)
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(1)
        except (DbnrunError, OSError, MemoryError) as error:
            click.echo(f"Error: {format_error(error)}", err=True)
            ctx.exit(2 if isinstance(error, ConfigError) else 1)
        except KeyboardInterrupt as interrupt:
            sys.unraisablehook = lambda _: None  # half-written archives complain as they are freed
            click.echo("Interrupted. Run the same command to resume.", err=True)
            ctx.exit(128 + (interrupt.args[0] if interrupt.args else signal.SIGINT))
        finally:
            signal.signal(signal.SIGTERM, previous)


def _raise_interrupt(number: int, _frame: object) -> None:
    raise KeyboardInterrupt(number)


@click.group(
    cls=_Group,
    commands=[
        *train.COMMANDS,
        *inference.COMMANDS,
        *labels.COMMANDS,
        *unsupervised.COMMANDS,
        *study.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="dbnrun")
def main() -> None:
    """Pre-train a stack of RBMs, fine-tune it by backpropagation, and keep the evidence.

    \b
    The article's experiment:  dbnrun generate-data; dbnrun pretrain; dbnrun finetune
    Your own data:             dbnrun run data.train=PATH --out runs/mine
                               dbnrun predict runs/mine INPUT...
    """
