"""`seqgen generate`."""

from functools import partial
from typing import Annotated

import typer

from seqgen.cli.models import LM_DIRECTORY, find_model
from seqgen.cli.options import (
    CountOption,
    DeviceOption,
    JsonOption,
    ModelOption,
    SeedOption,
    TemperatureOption,
    TopKOption,
    print_result,
)


def generate(
    prompt: Annotated[str, typer.Option(help="The start of the text, which is kept exactly.")] = "",
    length: Annotated[
        int | None, typer.Option(min=1, help="The number of tokens to add: usually 300. A text may end sooner.")
    ] = None,
    count: CountOption = 1,
    temperature: TemperatureOption = 0.8,
    top_k: TopKOption = None,
    top_p: Annotated[float, typer.Option(min=0, max=1, help="Sample from this much probability mass.")] = 1.0,
    seed: SeedOption = None,
    model_directory: ModelOption = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Continue a prompt with any language model. The text is printed as it is sampled."""
    model_directory = find_model(model_directory, LM_DIRECTORY)
    from seqgen.lm.generate import generate
    from seqgen.lm.model import LanguageModel

    model = LanguageModel.load(model_directory, device)
    print_part = None if as_json else partial(print, end="", flush=True)
    texts = generate(
        model, prompt, length, count, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed, on_text=print_part
    )
    for index, text in enumerate(texts):
        # The first text has been printed already, and lacks only its line end. A blank line precedes each other one.
        print_result(as_json, f"\n{text}" if index > 0 else "", text=text)
