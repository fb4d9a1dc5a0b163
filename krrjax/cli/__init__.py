"""The `krrjax` command. Its modules import the library inside functions, so `--help` is quick."""

import typer

from krrjax.cli import demo, shell

app = typer.Typer(
    help="Predict molecular orbital energies with kernel ridge regression.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)


@app.callback()
def _commands() -> None:
    pass


def main() -> None:
    shell.run(app)
