"""A second evaluator of the language, and random programs on which to compare the compiler with it.

The evaluator follows docs/language.md and shares nothing with the compiler. Keep it so: where the
two disagree, the manual decides.

    reading     parser, modules, compose, signatures, syntax
    evaluator   scopes, extents, whole_numbers, stored, intervals, functions, formats, expectation
    generator   draft, program, stock.oct, and a draw_ file for each kind of construct
    comparison  trial, simulator, device, workers, shrink, campaign

A long run: PYTHONPATH=python:tests python -m language --seeds 0:5000 --jobs 2
"""
