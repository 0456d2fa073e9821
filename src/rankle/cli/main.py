"""The `rankle` command. Each subcommand imports what it needs, so that `--help` is instant."""

import os
import signal
import sys
from typing import Annotated

import typer

from rankle.model.errors import RankleError

app = typer.Typer(
    help="Says why a distributed training job hung or crashed: which rank, thread and line.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

JsonOption = Annotated[
    str | None,
    typer.Option("--json", metavar="FILE", help="Write the report as JSON; - is standard output."),
]
SaveOption = Annotated[
    str | None,
    typer.Option("--save", metavar="FILE", help="Save the snapshot, for `rankle explain`."),
]
StacksOption = Annotated[
    bool, typer.Option("--stacks", help="Also show every finding and the stack of every thread.")
]
FolderOption = Annotated[
    str, typer.Option(metavar="DIR", help="Where each incident's folder goes.")
]
SanitizeOption = Annotated[
    str | None,
    typer.Option(
        metavar="thread", help="Run the job's Python under ThreadSanitizer, to find races."
    ),
]
RuntimeOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The libtsan.so to use, instead of looking for one."),
]


def _wants_sanitizer(sanitize: str | None, runtime: str | None) -> bool:
    if sanitize not in (None, "thread"):
        raise RankleError(f"--sanitize takes `thread`, not `{sanitize}`")
    if runtime and not sanitize:
        raise RankleError("--sanitizer-runtime needs --sanitize thread")
    return bool(sanitize)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"rankle {version('rankle')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@app.command()
def attach(
    pids: Annotated[
        list[int], typer.Argument(metavar="PID...", help="The job's launcher, or any of its ranks.")
    ],
    json: JsonOption = None,
    save: SaveOption = None,
    stacks: StacksOption = False,
) -> None:
    """Diagnose a running job. It is only read, and is left as it was.

    Example: rankle attach "$(pgrep -of torchrun)" --save hang.rankle
    """
    from rankle import api
    from rankle.output import Outputs, progress

    outputs = Outputs(json, save, stacks)
    # Ctrl-Z at the wrong moment would keep a thread of the job paused along with us.
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    with progress("looking at the job..."):
        snapshot = api.capture(*pids)
    raise typer.Exit(outputs.deliver(snapshot, api.diagnose(snapshot)))


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The job's launch command.")
    ],
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave a stuck job running, for a debugger.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Also end a job that stalls for this long."),
    ] = None,
    folder: FolderOption = "rankle-incidents",
    preload: Annotated[
        bool, typer.Option(help="Load Rankle's small library into the job, to catch crashes.")
    ] = True,
    sanitize: SanitizeOption = None,
    sanitizer_runtime: RuntimeOption = None,
    json: JsonOption = None,
    save: SaveOption = None,
    stacks: StacksOption = False,
) -> None:
    """Run a job under watch, and diagnose a hang or a crash as it happens.

    Exits with the job's own status, or with 124 if it ended a stuck job.

    Example: rankle run -- torchrun --nproc-per-node=8 train.py
    """
    from rankle.output import Outputs
    from rankle.watch import wrapper
    from rankle.watch.options import Options

    if timeout is not None and not timeout > 0:
        raise RankleError("--timeout must be a positive number of seconds")
    sanitizes = _wants_sanitizer(sanitize, sanitizer_runtime)
    outputs = Outputs(json, save, stacks)
    options = Options(outputs, folder, keep, timeout, preload, sanitizes, sanitizer_runtime)
    wrapper.run(command, options)


@app.command()
def explain(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...", help="Files, folders, archives, or - for standard input."
        ),
    ],
    json: JsonOption = None,
    save: SaveOption = None,
    stacks: StacksOption = False,
) -> None:
    """Diagnose from saved snapshots, logs, stack dumps, recorder dumps or cores.

    Example: rankle explain slurm-1234.out stacks/
    """
    from rankle import api
    from rankle.output import Outputs, progress

    outputs = Outputs(json, save, stacks)
    with progress("reading..."):
        snapshot = api.load(*paths)
    raise typer.Exit(outputs.deliver(snapshot, api.diagnose(snapshot)))


@app.command(context_settings={"allow_interspersed_args": False})
def hunt(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", help="The job's launch command.")
    ] = None,
    runs: Annotated[
        int | None, typer.Option(metavar="N", help="Disturbed runs; 100 if no limit is given.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="S", help="A time budget for the whole hunt.")
    ] = None,
    until_failure: Annotated[
        bool, typer.Option("--until-failure", help="End the search at the first failure.")
    ] = False,
    baseline: Annotated[
        int, typer.Option(metavar="N", help="Also measure N undisturbed runs.", show_default=False)
    ] = 0,
    narrow: Annotated[
        bool, typer.Option(help="After the search, find the window of each failure.")
    ] = True,
    seed: Annotated[int | None, typer.Option(metavar="K", help="Seeds the whole search.")] = None,
    replay: Annotated[
        str | None, typer.Option(metavar="FILE", help="Repeat one saved seed in every run.")
    ] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="DIR", help="Go on with the hunt in this folder.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="A run that stalls for this long has failed."),
    ] = None,
    folder: FolderOption = "rankle-incidents",
    sanitize: SanitizeOption = None,
    sanitizer_runtime: RuntimeOption = None,
    json: JsonOption = None,
    save: SaveOption = None,
    stacks: StacksOption = False,
) -> None:
    """Make a rare failure frequent, and find the window of the race behind it.

    Ctrl-C prints what has been found.

    Example: rankle hunt --runs 50 -- pytest tests/test_engine.py
    """
    from rankle.hunt import loop
    from rankle.hunt.options import HuntOptions
    from rankle.output import Outputs

    options = HuntOptions(
        runs=runs,
        seconds=seconds,
        until_failure=until_failure,
        baseline=baseline,
        seed=seed,
        narrow=narrow,
        timeout=timeout,
        folder=folder,
        resume=resume,
        replay=replay,
        sanitize=_wants_sanitizer(sanitize, sanitizer_runtime),
        sanitizer_runtime=sanitizer_runtime,
    )
    raise typer.Exit(loop.hunt(command or [], options, Outputs(json, save, stacks)))


@app.command()
def fuzz(
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="torch, torch:nccl, horovod, horovod:mpi or mpi.")
    ],
    ranks: Annotated[int, typer.Option(metavar="N", help="How many ranks to start here.")] = 2,
    seconds: Annotated[
        float, typer.Option(metavar="S", help="A time budget, shrinking included.")
    ] = 60,
    seed: Annotated[int | None, typer.Option(metavar="K", help="Seeds the programs.")] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter that has the backend.")
    ] = None,
    until_failure: Annotated[
        bool, typer.Option("--until-failure", help="End once the first failure is reduced.")
    ] = False,
    folder: FolderOption = "rankle-incidents",
    json: JsonOption = None,
    save: SaveOption = None,
    stacks: StacksOption = False,
) -> None:
    """Search sequences of collectives for crashes, hangs and wrong results.

    Example: rankle fuzz --backend horovod --seconds 300 --python ~/horovod/bin/python
    """
    from rankle.fuzz import command
    from rankle.fuzz.backends import backend_named
    from rankle.output import Outputs

    options = command.FuzzOptions(ranks, seconds, seed, python, until_failure, folder)
    raise typer.Exit(command.fuzz(backend_named(backend), options, Outputs(json, save, stacks)))


def main() -> None:
    try:
        app(prog_name="rankle")
    except Exception as error:
        from rankle.output import BAD_INPUT, complain

        problem = str(error)
        if not isinstance(error, RankleError):
            if os.environ.get("RANKLE_DEBUG"):
                raise
            problem = f"internal error: {error!r}; RANKLE_DEBUG=1 shows where"
        for line in problem.split("\n"):
            complain(line)
        sys.exit(BAD_INPUT)
