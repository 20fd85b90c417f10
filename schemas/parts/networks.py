"""Specs of the built-in networks that train from scratch."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from augreg.schemas.base import Count, FrozenModel, Positive
from augreg.schemas.parts.specs import NetworkSpec, Options
from augreg.schemas.records.training_config import Cost


class WidthOptions(FrozenModel):
    width: Positive = 1.0


class AllCnnOptions(WidthOptions):
    stages: Annotated[Count, Field(le=8)] = 2


class WrnOptions(WidthOptions):
    depth: Annotated[Count, Field(ge=10, le=202)] = 28

    @field_validator("depth")
    @classmethod
    def _validate_depth(cls, depth: int) -> int:
        if (depth - 4) % 6:
            raise ValueError("a WRN's depth is 6n + 4, such as 10, 16, 22, 28 or 40")
        return depth


def _estimate_allcnn_cost(selected_options: Options) -> dict[str, Any]:
    stages = selected_options["stages"]
    macs_per_pixel = 160e3 if stages == 1 else 275e3 + 10e3 * (stages > 2)
    return {"cost": Cost(products_per_pixel=macs_per_pixel, weights=0.375e6 + 1e6 * (stages - 1))}


def _estimate_wrn_cost(selected_options: Options) -> dict[str, Any]:
    effective_layer_count = (selected_options["depth"] - 4) / 3 - 0.4
    return {
        "cost": Cost(
            products_per_pixel=effective_layer_count * 690e3, weights=effective_layer_count * 4.84e6
        )
    }


def _make_allcnn_spec(stages: int) -> NetworkSpec:
    return NetworkSpec(
        id="augreg.models.networks.allcnn:allcnn",
        import_path="augreg.models.networks.allcnn:build_allcnn",
        options=AllCnnOptions,
        revision=2,
        shares_graph=True,
        defaults={"stages": stages},
        by_options=_estimate_allcnn_cost,
        taps=("input", "hidden", "dropout", "features"),
        # The paper gives neither. docs/method.md has the evidence for these.
        part_defaults={"dropout": {"strength": 0.5}},
        published={"decay": 1e-5},
    )


NETWORKS = {
    "allcnn": _make_allcnn_spec(2),
    "allcnn-shallower": _make_allcnn_spec(1),
    "allcnn-deeper": _make_allcnn_spec(3),
    "wrn": NetworkSpec(
        id="augreg.models.networks.wrn:wrn",
        import_path="augreg.models.networks.wrn:build_wrn",
        options=WrnOptions,
        shares_graph=True,
        by_options=_estimate_wrn_cost,
        epochs=200,
        learning_rate=0.1,
        part_defaults={
            "sgd": {"nesterov": True},
            "steps": {"drops": (60 / 200, 120 / 200, 160 / 200), "factor": 0.2},
        },
        published={"decay": 5e-4},
    ),
    "quick": NetworkSpec(
        id="augreg.models.networks.quick:quick",
        import_path="augreg.models.networks.quick:build_quick",
        options=WidthOptions,
        revision=2,
        shares_graph=True,
        epochs=60,
        batch_size=64,
        learning_rate=0.25,
        learning_rate_without_batch_norm=0.025,
        schedule="one-cycle",
        weight_averaging=0.1,
        part_defaults={"sgd": {"nesterov": True}},
        cost=Cost(products_per_pixel=75e3, weights=1.1e6),
    ),
}
