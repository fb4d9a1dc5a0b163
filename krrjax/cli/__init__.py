"""The `krrjax` command. Its modules import the library inside functions, so `--help` is quick."""

import typer

from krrjax.cli import (
    demo,
    evaluate,
    explain,
    explore,
    info,
    learning_curve,
    predict,
    screen,
    suggest,
    train,
    update,
)
from krrjax.support import shell

app = typer.Typer(
    help="Predict molecular orbital energies with kernel ridge regression.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(train.train)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(screen.screen)
app.command()(explain.explain)
app.command()(suggest.suggest)
app.command()(update.update)
app.command()(learning_curve.learning_curve)
app.command()(explore.explore)
app.command()(info.info)


def main() -> None:
    shell.run(app)
