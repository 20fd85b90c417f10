"""Resolution of the plugin names in a study to configs, using only their specs."""

import functools
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from augreg.schemas.errors import InputError, format_unknown_name_error, format_validation_error
from augreg.schemas.parts import registry
from augreg.schemas.parts.registry import PluginRegistry
from augreg.schemas.parts.specs import NetworkSpec, OptimizerSpec, RegularizerSpec, Spec
from augreg.schemas.records.training_config import (
    Head,
    OptimizerConfig,
    PluginConfig,
    Range,
    RegularizerConfig,
    Timescale,
)
from augreg.schemas.study.config import NONE, PUBLISHED, Definition, Study
from augreg.schemas.study.heads import resolve_head_regularizer
from augreg.schemas.study.linear_probe import check_regularizer

AnySpec = TypeVar("AnySpec", bound=Spec, covariant=True)


@dataclass(frozen=True)
class ResolvedPlugin(Generic[AnySpec]):
    """A plugin's kind, spec and validated options."""

    kind: str
    spec: AnySpec
    options: dict[str, Any]

    def get_config_fields(self, **overrides: Any) -> dict[str, Any]:
        """Return the fields of a `PluginConfig`, with `overrides` applied to the options."""
        options = self.options | overrides
        files = tuple(name for name in self.spec.files if options.get(name))
        return {"path": self.spec.id, "options": options, "files": files}


class PluginResolver:
    """Resolves the plugin names of one study, and caches the results."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.network = functools.cache(self._resolve_network)
        self.resolve_augmentation = functools.cache(self._resolve_augmentation)
        self.list_mixing_augmentations = functools.cache(self._list_mixing_augmentations)
        self.resolve_regularizers = functools.cache(self._resolve_regularizers)
        self.resolve_optimizer = functools.cache(self._resolve_optimizer)
        self.resolve_schedule = functools.cache(self._resolve_schedule)

    def check_definitions(self) -> None:
        """Raise InputError for an invalid plugin definition, even if no cell uses it.

        Otherwise a misspelled `decay` would silently leave the default strength in effect.
        """
        study = self._study
        if NONE in (*study.augmentations, *study.regularizers):
            raise InputError(f"'{NONE}' cannot be redefined; choose another name.")
        for plugin_registry in registry.REGISTRIES:
            for name in getattr(study, plugin_registry.section):
                self._resolve_plugin(plugin_registry, name)
        for name in study.regularizers:
            self._resolve_regularizer(name, None)

    def _resolve_plugin(
        self, plugin_registry: PluginRegistry[AnySpec], name: str, network: str | None = None
    ) -> ResolvedPlugin[AnySpec]:
        """Resolve `name`. The study's options override the network's, and those the plugin's."""
        definitions: dict[str, Definition] = getattr(self._study, plugin_registry.section)
        if name not in definitions and name not in plugin_registry.built_in:
            valid_names = {*definitions, *plugin_registry.built_in}
            if plugin_registry in (registry.AUGMENTATION, registry.REGULARIZER):
                valid_names.add(NONE)
            message = format_unknown_name_error(plugin_registry.category, name, valid_names)
            raise InputError(f"{plugin_registry.selector_key}: {message}")
        definition = definitions.get(name, Definition())
        kind = definition.kind or name
        spec = plugin_registry.get_spec(name, kind, self._study.plugin_folder)
        network_defaults = self.network(network)[0].part_defaults.get(kind, {}) if network else {}
        options = spec.defaults | network_defaults | definition.options
        if isinstance(spec, RegularizerSpec):
            options.pop("strength", None)
        try:
            if spec.options:
                options = spec.options.model_validate(options).model_dump(
                    mode="json", exclude_none=True
                )
        except ValidationError as error:
            raise InputError(
                format_validation_error(error, within=f"{plugin_registry.section}.{name}")
            ) from None
        return ResolvedPlugin(kind, spec.apply_options(options), options)

    def _resolve_network(
        self, name: str, *, multi_depth: bool = False
    ) -> tuple[NetworkSpec, PluginConfig]:
        """Resolve `name`. `multi_depth` sets the default `pooling` of a built-in that has one."""
        plugin = self._resolve_plugin(registry.NETWORK, name)
        schema = plugin.spec.options if plugin.kind in registry.NETWORK.built_in else None
        if multi_depth and schema and "pooling" in schema.model_fields:
            options = {"pooling": "multi_depth"} | plugin.options
            plugin = ResolvedPlugin(plugin.kind, plugin.spec.apply_options(options), options)
        width = plugin.options.get("width", 1.0) * self._study.training.width
        return plugin.spec, PluginConfig(
            **plugin.get_config_fields(width=width), weights=plugin.spec.weights
        )

    def _resolve_augmentation(self, names: str) -> tuple[PluginConfig, ...]:
        """Return the configs for `names` such as `light+cutout`, in the order written."""
        configs = []
        for name in _split_names(names):
            plugin = self._resolve_plugin(registry.AUGMENTATION, name)
            option = plugin.spec.mirror_option
            is_flip_disabled = option in plugin.options and not self._study.data.may_mirror
            overrides = {option: False} if is_flip_disabled else {}
            configs.append(PluginConfig(**plugin.get_config_fields(**overrides)))
        return tuple(configs)

    def _list_mixing_augmentations(self, names: str) -> list[str]:
        """Return the augmentations in `names` that combine several images."""
        return [
            name
            for name in _split_names(names)
            if self._resolve_plugin(registry.AUGMENTATION, name).spec.mixes_images
        ]

    def _resolve_optimizer(self, name: str, network: str) -> tuple[OptimizerSpec, OptimizerConfig]:
        plugin = self._resolve_plugin(registry.OPTIMIZER, name, network)
        decouples = plugin.spec.decouples_decay
        return plugin.spec, OptimizerConfig(
            **plugin.get_config_fields(), kind=plugin.kind, decouples_decay=decouples
        )

    def _resolve_schedule(self, name: str, network: str) -> PluginConfig:
        plugin = self._resolve_plugin(registry.SCHEDULE, name, network)
        return PluginConfig(**plugin.get_config_fields())

    def _resolve_regularizers(
        self, names: str, network: str, head: Head | None = None
    ) -> list[tuple[RegularizerSpec, RegularizerConfig]]:
        """Return the regularizers in `names` (`decay+dropout`) with nonzero strength, by kind."""
        regularizers = [
            self._resolve_regularizer(name, network, head) for name in _split_names(names)
        ]
        kinds, taps = [config.kind for _, config in regularizers], self.network(network)[0].taps
        for _, config in regularizers:
            if kinds.count(config.kind) > 1:
                raise InputError(f"grid.regularization: '{names}' applies {config.kind} twice.")
            check_regularizer(config, network, self.network(network)[0])
            if config.needs.tap and taps is not None and config.needs.tap not in taps:
                raise InputError(
                    f"grid.regularization: {config.kind} acts at a '{config.needs.tap}' tap, and "
                    f"{network} has none. Give it a grid of its own with another network."
                )
        active = [(spec, config) for spec, config in regularizers if config.strength != 0]
        return sorted(active, key=lambda pair: pair[1].kind)

    def _resolve_regularizer(
        self, name: str, network: str | None, head: Head | None = None
    ) -> tuple[RegularizerSpec, RegularizerConfig]:
        plugin = self._resolve_plugin(registry.REGULARIZER, name, network)
        study_key = f"regularizers.{name}"
        kind, spec = plugin.kind, plugin.spec
        network_spec = self.network(network)[0] if network else NetworkSpec()
        strength: Any = getattr(self._study.regularizers.get(name), "strength", None)
        has_default_strength = strength is None
        if strength == PUBLISHED and network and kind not in network_spec.published:
            raise InputError(
                f"{study_key}.strength: {network} has no published strength for {kind}."
            )
        if strength in (None, PUBLISHED):
            default = network_spec.part_defaults.get(kind, {}).get("strength", spec.strength)
            strength = network_spec.published.get(kind, default) if strength else default
        if isinstance(strength, Timescale):
            if not spec.shrinks_weights:
                raise InputError(f"{study_key}.strength: {kind} shrinks no weights; give a number.")
        elif (strength.max if isinstance(strength, Range) else strength) >= spec.below:
            raise InputError(f"{study_key}.strength: {kind} must be below {spec.below:g}.")
        if isinstance(strength, Range) and spec.strength_is_validation_share:
            raise InputError(
                f"{study_key}: {kind}'s strength is the fraction of images held out for "
                "validation, so it cannot be tuned on them."
            )
        config = RegularizerConfig(
            **plugin.get_config_fields(), kind=kind, strength=strength, needs=spec.needs
        )
        if head:
            config = resolve_head_regularizer(
                head, config, has_default_strength=has_default_strength
            )
        return spec, config


def _split_names(names: str) -> list[str]:
    return [name for name in names.split("+") if name != NONE]
