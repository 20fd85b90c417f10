"""The model card, which is stored with every trained and exported model."""

from augreg.schemas.base import FrozenModel, Positive, compute_digest
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.records.training_config import TrainingConfig

MODEL_CARD_FILE = "assets.extra/augreg.json"
# The `serving_default` signature for ONNX Runtime, in a pushed model whose network converts.
ONNX_FILE = "assets.extra/model.onnx"
# The input and the output of a signature, and of a converted model.
IMAGES_INPUT = "images"
PROBABILITIES_OUTPUT = "probabilities"


class ExampleFormat(FrozenModel):
    """The format of a user's tf.Examples, which hold encoded images."""

    image_key: str
    has_integer_labels: bool


class ModelCard(FrozenModel):
    """The classes, preprocessing and training settings of a model."""

    classes: tuple[str, ...]
    preparation: PreprocessingConfig
    training: TrainingConfig
    examples: ExampleFormat | None = None  # the input of the `examples` signatures, if custom
    # An exported model returns `softmax(log(p) / temperature)` for its network's probabilities p.
    temperature: Positive = 1.0

    @property
    def graph_key(self) -> str:
        """A hash that is equal for models that differ only in their weights and temperature."""
        training = self.training
        return compute_digest(
            *(self.classes, self.preparation, self.examples, training.network, training.batch_norm),
            *(training.image_size, training.precision, training.mirror),
            *(training.head, training.head_shapes),
            None if training.shares_graph else training.seed,
        )
