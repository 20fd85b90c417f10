"""The settings with which TFX's stock Trainer retrains a study's recipe on other Examples."""

from augreg.schemas.base import FrozenModel
from augreg.schemas.records.preprocessing import PreprocessingConfig
from augreg.schemas.records.training_config import TrainingConfig


class RetrainingConfig(FrozenModel):
    """The `custom_config` of `augreg.components.production.run_fn`.

    Attributes:
        training: The network, augmentation, regularizers, optimizer, schedule, epochs and seed. A
            tuned value is the median of those that the configuration's cells chose.
        preparation: The size, channels and value range to which images are converted.
        image_key: The feature with the bytes of a JPEG or PNG file.
        label_key: The feature with the class, as text or as an integer.
        validation_share: The fraction of the training split that early stopping holds out.
        superclass_of: The superclass of each class, for a regularizer that needs them.
    """

    training: TrainingConfig
    preparation: PreprocessingConfig
    image_key: str
    label_key: str
    validation_share: float = 0.0
    superclass_of: dict[str, str] = {}
