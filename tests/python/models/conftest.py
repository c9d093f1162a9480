"""All of these tests need transformers, and the accelerate with which it places a model."""

import pytest

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

transformers.logging.disable_progress_bar()
