"""The model file, whose format is described in docs/model-file.md."""

from flowop.surrogate.serialization.model_file import FORMAT, MODEL_FILE, load_model, save_model

__all__ = ["FORMAT", "MODEL_FILE", "load_model", "save_model"]
