"""The labelled dataset, and conforming one to a model's schema. Nothing here knows a model or a file format."""
