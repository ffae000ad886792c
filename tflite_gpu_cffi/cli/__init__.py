"""Layer 5: the ``tflite-gpu`` command. It parses arguments and prints."""

from __future__ import annotations

import argparse
import importlib
import logging
import os
import sys
from logging.handlers import BufferingHandler
from typing import NoReturn, Sequence

from .. import __version__
from ..errors import Error

OK, FAILED, USAGE, NO_GPU, INTERRUPTED = 0, 1, 2, 3, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USAGE, f"{self.prog}: {message} (see --help)\n")


def _device(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _seconds(text: str) -> float:
    if not 0 < float(text) < 3600:
        raise argparse.ArgumentTypeError("it must be above 0 and below 3600")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    output = _Parser(add_help=False)
    output.add_argument("--json", action="store_true", help="print JSON in place of tables")
    machine = _Parser(add_help=False, parents=[output])
    machine.add_argument("--device", type=_device, help="a part of a GPU's name, or its index")
    machine.add_argument("--library", help="your own build of the delegate")

    model = _Parser(add_help=False, parents=[machine])
    model.add_argument("model", help="a .tflite file")
    model.add_argument("--backend", choices=["auto", "opencl", "opengl", "cpu", "fastest"])
    model.add_argument("--precision", choices=["fp32", "fp16"], default="fp32")
    model.add_argument("--signature", help="the one to use, for a model with several")
    model.add_argument("--no-cache", action="store_true", help="keep nothing on disk")
    model.add_argument("--no-verify", action="store_true", help="skip the check against the CPU")

    pictures = _Parser(add_help=False)
    pictures.add_argument(
        "--range",
        nargs=2,
        type=float,
        metavar=("BLACK", "WHITE"),
        help="the values that the model expects for a picture (default: 0 1 for float inputs)",
    )
    pictures.add_argument(
        "--fit",
        choices=["stretch", "pad", "crop"],
        default="stretch",
        help="how a picture of another aspect ratio is resized (default: stretch)",
    )

    parser = _Parser(prog="tflite-gpu", description="Run .tflite models on a Linux GPU.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str, *parents: _Parser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, parents=parents)

    inputs_help = "pictures, .npy and .npz files, or folders of them"
    run = command("run", "run a model on files", model, pictures)
    run.add_argument("inputs", nargs="+", metavar="INPUT", help=inputs_help)
    run.add_argument("-o", "--output", metavar="FOLDER", help="save each result there as .npz")
    run.add_argument("--fallback", action="store_true", help="use the CPU if the GPU cannot be")
    command("doctor", "find out whether the GPU works, and why not", machine)
    command("inspect", "show a model's tensors, and what of it runs on the GPU", model)
    check = command("check", "compare each back end's answer with the CPU's", model, pictures)
    check.add_argument("inputs", nargs="*", metavar="INPUT", help=f"{inputs_help} (default: noise)")
    bench = command("bench", "time each back end and the CPU", model)
    bench.add_argument("--seconds", type=_seconds, default=1.0, help="of calls for each back end")
    cache = command("cache", "show or clear the cache of kernels, verdicts and timings", output)
    cache.add_argument("--clear", action="store_true")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    # Notices wait until the command has worked, so that a failure is one line.
    notices, log = BufferingHandler(1 << 20), logging.getLogger("tflite_gpu_cffi")
    log.addHandler(notices)
    try:
        status: int = importlib.import_module(f"{__name__}.{arguments.command}").main(arguments)
        sys.stdout.flush()
        for notice in dict.fromkeys(record.getMessage() for record in notices.buffer):
            print("tflite-gpu:", notice, file=sys.stderr)
    except BrokenPipeError:  # the reader, such as `head`, has what it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return OK
    except (Error, OSError) as error:
        print("tflite-gpu:", *str(error).split(), file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        log.removeHandler(notices)
    return status
