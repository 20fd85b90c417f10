"""Names and constants that components share: splits, tf.Example features and evaluation modes."""

TRAIN = "train"
VALIDATION = "validation"
UNLABELLED = "unlabelled"
TEST = "test"

# Written by ExampleGen.
IMAGE = "image"  # raw uint8 pixels, row by row, channels last
LABEL = "label"
SUPERCLASS = "superclass"  # empty where the data has none
NAME = "name"
INDEX = "index"  # the index within the split, in an order that depends on content alone
SAMPLING_GROUP = "unit"  # the hash of the sampling group: images that must stay in one split
BRIGHTNESS = "brightness"
CONTENT = "content"  # "flat" for an image of one color, else "varied"

# Added by Transform.
LABEL_ID = "label_id"
BRIGHTNESS_BUCKET = "brightness_bucket"
BRIGHTNESS_BUCKETS = ("dark", "medium", "bright")
LABEL_VOCABULARY = "labels"

# Every evaluation slice is crossed with the evaluation mode.
VIEW = "view"
PLAIN = "plain"
TTA = "tta"

# The maximum shift of `light` and of test-time augmentation, as a fraction of the side length.
LIGHT_SHIFT = 0.1

# The input keys under which a linear probe's components receive the extracted features.
PLAIN_FEATURES = "plain_features"
AUGMENTED_FEATURES = "augmented_features"
TTA_FEATURES = "tta_features"
EXTRACTION_BATCH_SIZE = 8  # the batch size of feature extraction
