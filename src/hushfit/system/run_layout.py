"""The names of a run folder's parts."""

RELEASE = "release"
INTERNAL = "internal"


LABEL = "label.json"
WEIGHTS = "model.safetensors"
ADAPTER_WEIGHTS = "adapter_model.safetensors"  # In its place, for an adapter that peft can open.
WEIGHT_FILES = (WEIGHTS, ADAPTER_WEIGHTS)
CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
BASE_CONFIG = "base_config.json"  # Transformers would take a folder with a config.json for a whole model.
STATEMENT = "statement.dsse.json"
SHARE_FILE = "share.cbor"


FAILED = "FAILED.txt"  # In the internal folder of a run whose audit contradicts its label.
RESULT = "result.json"  # In place of a model, after a federation's statistics or evaluation.
