"""The types of the layer params that both text families have. Validating a fused cell's name needs no torch."""

from typing import Annotated

from pydantic import AfterValidator, Field

FUSED_CELL_NAMES = ("rnn", "lstm", "gru")


def validate_cell_name(name: str, other_names: tuple[str, ...] = ()) -> str:
    if name in (*FUSED_CELL_NAMES, *other_names):
        return name
    from seqgen.nn.recurrent import CELLS

    if name not in CELLS:
        names = dict.fromkeys([*FUSED_CELL_NAMES, *CELLS, *other_names])
        raise ValueError(f"choose from {', '.join(names)}")
    return name


CellName = Annotated[
    str,
    AfterValidator(lambda name: validate_cell_name(name)),
    Field(description="rnn (tanh), lstm, gru, or another name registered in seqgen/nn/recurrent.py"),
]
LayerName = Annotated[
    str,
    AfterValidator(lambda name: validate_cell_name(name, ("transformer",))),
    Field(description="rnn (tanh), lstm, gru, transformer, or another name registered in seqgen/nn/recurrent.py"),
]
DropoutRate = Annotated[float, Field(ge=0, lt=1, description="the fraction of features dropped in training")]
SoftmaxFraction = Annotated[
    float,
    Field(gt=0, le=1, description="the fraction of non-target tokens that a CPU training step scores; metrics use all"),
]
