"""Installs the top-level directories as one namespace: augreg.schemas, augreg.models and so on."""

from setuptools import find_packages, setup

PACKAGES = ["schemas", "models", "components", "pipeline", "kubeflow"]

setup(
    name="augreg",
    version="0.3.0",
    description="Do weight decay and dropout add anything once you augment? A TFX pipeline.",
    python_requires=">=3.11,<3.14",
    package_dir={f"augreg.{name}": name for name in PACKAGES},
    packages=[
        f"augreg.{package}" for package in find_packages(include=[f"{name}*" for name in PACKAGES])
    ],
    package_data={
        "": ["py.typed"],
        "augreg.schemas": ["*.csv", "*.json", "*.pbtxt", "studies/*.yaml"],
        "augreg.pipeline": ["beam_startup/*.py"],
        "augreg.pipeline.fingerprint": ["*.json"],
        "augreg.pipeline.scaffolding": ["*.jinja"],
        "augreg.pipeline.report": ["templates/*", "static/*"],
    },
    install_requires=[
        "tfx>=1.21,<1.22",
        "tensorflow>=2.21,<2.22",
        "tensorflow-serving-api>=2.19",
        "tensorflow-transform>=1.21,<1.22",
        # components/compat/beam.py patches internals that a later minor version may change.
        "apache-beam>=2.70,<2.80",
        "tensorflow-model-analysis>=0.52,<0.53",
        "keras-tuner>=1.4.7,<2",
        "ml-metadata>=1.21,<1.22",
        # keras-hub 0.32 does not import under Keras 3.16, nor with a later tensorflow-text.
        "keras>=3.15.1,<3.16",
        "keras-hub>=0.32,<0.33",
        "tensorflow-text>=2.21.1,<2.22",
        "tf-keras>=2.21,<2.22",
        "aiohttp>=3.9",
        "cachetools>=5.3",
        "filelock>=3.16",
        "fsspec>=2025.1",
        "google-crc32c>=1.5",
        "huggingface-hub>=1",
        "imagecodecs>=2024.9",
        "jinja2>=3.1",
        "joblib>=1.4",
        "matplotlib>=3.9",
        "numpy>=2",
        "onnx>=1.17",
        "onnxruntime>=1.20",
        "openpyxl>=3.1",
        "pandas>=2,<3",
        "pillow>=11",
        "pillow-heif>=1",
        "pooch>=1.8",
        "protobuf>=5",
        "psutil>=6",
        "pyarrow>=18",
        "pydantic>=2.12,<3",
        "rich>=13",
        "ruamel.yaml>=0.18",
        "safetensors>=0.5",
        "scikit-learn>=1.5",
        "scipy>=1.13",
        "tensorboard>=2.20",
        "tenacity>=9",
        "tf2onnx>=1.17",
        "threadpoolctl>=3.1",
        "tifffile>=2025.1",
        "tqdm>=4.66",
        "typer>=0.15",
    ],
    extras_require={
        "gcs": ["gcsfs>=2025.1"],
        "gpu": ["tensorflow[and-cuda]>=2.21,<2.22"],
        "kubeflow": ["kfp>=2.17,<2.18", "kfp-kubernetes>=2.17,<2.18"],
        "s3": ["s3fs>=2025.1"],
    },
    entry_points={
        "console_scripts": ["augreg = augreg.pipeline.cli:main"],
        "augreg.commands": ["kubeflow = augreg.kubeflow.commands:app"],
    },
)
