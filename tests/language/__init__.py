"""A second evaluator of the language, and random programs on which to compare the compiler with it.

The evaluator follows docs/language.md and shares nothing with the compiler. Keep it so: where the
two disagree, the manual decides.

    evaluator   syntax, scopes, extents, intervals, formats, expectation
    generator   draft, draw_conditions, draw_expressions, draw_definitions, draw_matmuls, program
    comparison  trial, simulator, device, workers, shrink, campaign

A long run: PYTHONPATH=python:tests python -m language --seeds 0:5000 --jobs 2
"""
