import runpy
from pathlib import Path

import flowop

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL_MODEL = {"width": 8, "depth": 2, "quiet": True}


def test_inverse_example_recovers_the_materials(tmp_path):
    main = runpy.run_path(str(EXAMPLES / "darcy_inverse.py"))["main"]
    results = main(size=17, samples=100, steps=50, picture=tmp_path / "recovered.png", epochs=8, **SMALL_MODEL)
    assert results["correct material"] > 0.8
    assert results["pressure error"] < 0.6 * results["pressure error of a uniform coefficient"]
    assert (tmp_path / "recovered.png").stat().st_size


def test_residual_loss_improves_on_further_training_alone(tmp_path):
    main = runpy.run_path(str(EXAMPLES / "pde_residual.py"))["main"]
    errors = main(size=13, steps=120, path=tmp_path / "tuned", epochs=30, **SMALL_MODEL)
    initial_error, error_without_residual, error_with_residual = errors.values()
    assert error_with_residual < 0.9 * min(initial_error, error_without_residual)
    assert flowop.load(tmp_path / "tuned").schema.input_geometry.shape == (13, 13)
