"""The base class of all pydantic models, the stable hash, and constrained value types."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError, to_jsonable_python

from augreg.schemas.errors import format_unknown_name_error

MAX_SIDE_LENGTH = 1024


class FrozenModel(BaseModel):
    """An immutable model that rejects unknown keys, infinity and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        fields = cls.__pydantic_fields__  # much faster than `model_fields`
        if not isinstance(values, dict) or values.keys() <= fields.keys():
            return values
        if cls.model_config["extra"] == "forbid":
            message = format_unknown_name_error(
                "key", next(key for key in values if key not in fields), fields
            )
            raise PydanticCustomError("unknown_key", "{text}", {"text": message})
        return values

    def dump_non_defaults(self) -> dict[str, Any]:
        """Return the non-default fields for hashing, so that adding a field changes no hash."""
        return self.model_dump(mode="json", exclude_defaults=True)


def compute_digest(*values: object) -> str:
    """Return a stable 64-bit hexadecimal hash of JSON-serializable `values`."""
    text = json.dumps(to_jsonable_python(values), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _strip_percent_sign(value: object) -> object:
    return value.strip().removesuffix("%").strip() if isinstance(value, str) else value


def _convert_to_pair(size: object) -> object:
    return size if isinstance(size, list | tuple) else (size, size)


def convert_to_list(value: object) -> object:
    """Return `value` as a list of one element, unless it already is a list or a tuple."""
    return value if isinstance(value, list | tuple) else [value]


def remove_duplicates(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the first occurrence of each of `values`, in order."""
    return tuple(dict.fromkeys(values))


Number = Annotated[float, BeforeValidator(_reject_boolean)]
Integer = Annotated[int, BeforeValidator(_reject_boolean)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]  # a fraction; plugins import it by this name
Count = Annotated[Integer, Field(ge=1)]
Percent = Annotated[Number, Field(gt=0, le=100), BeforeValidator(_strip_percent_sign)]
SideLength = Annotated[Count, Field(le=MAX_SIDE_LENGTH)]
Size = Annotated[
    tuple[SideLength, SideLength], BeforeValidator(_convert_to_pair)
]  # height and width
ONE_OR_MANY = BeforeValidator(convert_to_list)
DISTINCT = AfterValidator(remove_duplicates)
