"""The base of every typed group of settings, and the ranges that its fields use."""

from typing import Annotated, TypeVar

import msgspec

from asr.errors import UserError

Count = Annotated[int, msgspec.Meta(ge=0)]
PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
PartialShare = Annotated[float, msgspec.Meta(ge=0, lt=1)]

T = TypeVar("T")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Immutable settings. A rule that spans fields raises ValueError in `__post_init__`."""


def convert(values: object, kind: type[T], source: object) -> T:
    """Check plain `values` against `kind`; an error names `source` and the key."""
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"{source}: {str(error).replace('`$.', '`')}") from None
