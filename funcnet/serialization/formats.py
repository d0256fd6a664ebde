"""The version of what is saved, and the names of a run's files."""

FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"
CONFIG_FILE = "config.yaml"
REPORT_FILE = "report.html"
SWEEP_FILE = "sweep.json"
MODEL_FILE = "model.safetensors"
METRICS_FILE = "metrics.jsonl"
PREPROCESSING_FILE = "preprocessing.json"
VOCABULARY_FILE = "vocabulary.json"
ENCODER_FILE = "encoder.safetensors"
FOLDS_FILE = "folds.safetensors"
