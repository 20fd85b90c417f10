"""The registries of the five plugin categories, which map a name in a study to its spec."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from augreg.schemas.errors import InputError, format_unknown_name_error
from augreg.schemas.parts import specs
from augreg.schemas.parts.augmentations import AUGMENTATIONS
from augreg.schemas.parts.networks import NETWORKS
from augreg.schemas.parts.optimizers import OPTIMIZERS, SCHEDULES
from augreg.schemas.parts.plugin_loader import read_declared_spec
from augreg.schemas.parts.pretrained import PRETRAINED
from augreg.schemas.parts.regularizers import REGULARIZERS

AnySpec = TypeVar("AnySpec", bound=specs.Spec, covariant=True)


@dataclass(frozen=True)
class PluginRegistry(Generic[AnySpec]):
    """The built-in plugins of one category, and the study keys that refer to them."""

    category: str  # as error messages name it
    section: str  # the study key under which a user defines plugins
    selector_key: str  # the study key that selects a plugin
    spec_type: type[AnySpec]
    built_in: Mapping[str, AnySpec]

    def get_spec(self, name: str, kind: str, plugin_directory: str | None) -> AnySpec:
        """Return the spec of a built-in or user plugin.

        Args:
            name: The plugin's name in the study, for error messages.
            kind: The name of a built-in plugin, or the `module:name` of a user's code.
            plugin_directory: Searched first for the user's module.

        Raises:
            InputError: `kind` is unknown, or its spec cannot be read.
        """
        if kind in self.built_in:
            return self.built_in[kind]
        if ":" not in kind:
            raise InputError(
                f"{name}.kind: {format_unknown_name_error('kind', kind, self.built_in)} "
                "Your own code is 'module:name'."
            )
        return read_declared_spec(kind, self.spec_type, plugin_directory)


NETWORK = PluginRegistry(
    "network", "networks", "grid.network", specs.NetworkSpec, NETWORKS | PRETRAINED
)
AUGMENTATION = PluginRegistry(
    "augmentation", "augmentations", "grid.augmentation", specs.AugmentationSpec, AUGMENTATIONS
)
REGULARIZER = PluginRegistry(
    "regularization", "regularizers", "grid.regularization", specs.RegularizerSpec, REGULARIZERS
)
OPTIMIZER = PluginRegistry("optimizer", "optimizers", "optimizer", specs.OptimizerSpec, OPTIMIZERS)
SCHEDULE = PluginRegistry(
    "schedule", "schedules", "training.schedule", specs.ScheduleSpec, SCHEDULES
)
REGISTRIES: tuple[PluginRegistry[specs.Spec], ...] = (
    NETWORK,
    AUGMENTATION,
    REGULARIZER,
    OPTIMIZER,
    SCHEDULE,
)

_IMPORT_PATHS = {
    spec.id: spec.import_path for registry in REGISTRIES for spec in registry.built_in.values()
}


def get_import_path(plugin_id: str) -> str:
    """Return the `module:name` for a built-in plugin's frozen id, or any other id unchanged."""
    return _IMPORT_PATHS.get(plugin_id) or plugin_id
