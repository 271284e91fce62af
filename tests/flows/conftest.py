from tests.spaces.helpers import use_seeded_float64  # noqa: F401
