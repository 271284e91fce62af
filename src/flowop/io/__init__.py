"""Files and Python objects to and from datasets. Nothing here knows a model."""
